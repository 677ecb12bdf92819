"""Language models for a prompted agent: one in this process, or one behind an OpenAI-compatible address."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

from vlnkit.errors import InputError
from vlnkit.utils.hugging_face import load_model, load_pretrained

MAX_TOKENS = 200
KEY_VARIABLE = "OPENAI_API_KEY"


class LocalModel:
    """A Hugging Face chat model, which answers a list of prompts as one batch, greedily.

    It runs on the GPU if there is one, and in bf16 where the hardware has that.

    Args:
        name: Its name on the Hub, or its folder.
        max_tokens: The length at which an answer is cut off.
        answer_start: Text with which every answer begins. "Action: [" makes a small model choose at once.
    """

    def __init__(self, name: str, max_tokens: int = MAX_TOKENS, answer_start: str = "") -> None:
        from transformers import AutoModelForCausalLM, AutoTokenizer

        from vlnkit.utils.precision import default_device, fastest_dtype

        _require_positive(max_tokens=max_tokens)
        self.max_tokens, self.answer_start = max_tokens, answer_start
        self.settings = {"model": str(name), "max_tokens": max_tokens, "answer_start": answer_start}
        self.tokenizer = load_pretrained(AutoTokenizer, str(name), padding_side="left")
        if self.tokenizer.chat_template is None:
            raise InputError(f"{name} has no chat template. Choose a model that was tuned on instructions.")
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        device = default_device()
        self.model = load_model(AutoModelForCausalLM, str(name), dtype=fastest_dtype(device)).to(device).eval()

    def __call__(self, prompts: list[str]) -> list[str]:
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        texts = self.tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
        texts = [text + self.answer_start for text in texts]
        inputs = self.tokenizer(texts, padding=True, add_special_tokens=False, return_tensors="pt")
        length, window = inputs.input_ids.shape[1], getattr(self.model.config, "max_position_embeddings", None)
        if window and length + self.max_tokens > window:
            raise InputError(
                f"A prompt of {length:,} tokens and an answer of {self.max_tokens:,} do not fit into the {window:,} "
                f"that {self.settings['model']} reads. Shorten the prompt or the answer, or lower the step limit."
            )
        tokens = self.model.generate(
            input_ids=inputs.input_ids.to(self.model.device),
            attention_mask=inputs.attention_mask.to(self.model.device),
            max_new_tokens=self.max_tokens,
            do_sample=False,
            pad_token_id=self.tokenizer.pad_token_id,
        )
        answers = self.tokenizer.batch_decode(tokens[:, length:], skip_special_tokens=True)
        return [self.answer_start + answer for answer in answers]


class RemoteModel:
    """A model behind an OpenAI-compatible address. The key is read from ``OPENAI_API_KEY``, and is never stored.

    Args:
        name: The server's name for the model.
        address: Its base URL, which usually ends in ``/v1``.
        max_tokens: The length at which an answer is cut off, reasoning included. None leaves it to the server.
        temperature: None leaves it to the server, as models that reason require.
        concurrency: How many requests may wait at once.
        timeout: The seconds after which a request is given up and tried again.
        retries: How often a request is tried again after a timeout, a rate limit or a server's error.
    """

    def __init__(
        self,
        name: str,
        address: str,
        max_tokens: int | None = None,
        temperature: float | None = None,
        concurrency: int = 8,
        timeout: float = 120.0,
        retries: int = 6,
    ) -> None:
        try:
            import openai
        except ImportError:
            raise InputError("An address needs the openai package. Install it with `pip install openai`.") from None
        _require_positive(max_tokens=max_tokens, concurrency=concurrency, timeout=timeout)
        if retries < 0:
            raise InputError(f"retries must be 0 or more, not {retries}.")
        _check_address(address)
        self.name, self.address, self.concurrency = name, address, concurrency
        options = {"max_completion_tokens": max_tokens, "temperature": temperature}
        self._options: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
        self.settings = {"model": name, **self._options}  # not the address: a restarted server may have another
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        # The client insists on a key, which a server of one's own may not need.
        self._client = openai.OpenAI(
            base_url=address, api_key=self._key or "none", timeout=timeout, max_retries=retries
        )

    def __call__(self, prompts: list[str]) -> list[str]:
        pool = ThreadPoolExecutor(self.concurrency)
        try:
            return list(pool.map(self._ask, prompts))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # after a failure or Ctrl-C, pay for no more requests

    def _ask(self, prompt: str) -> str:
        import openai

        try:
            reply = self._client.chat.completions.create(
                model=self.name, messages=[{"role": "user", "content": prompt}], **self._options
            )
        except (openai.OpenAIError, ValueError) as error:
            advice = f"Check the address, the model's name and {KEY_VARIABLE}."
            raise ConnectionError(f"{self.address} failed: {self._hidden(str(error)):.2000}\n{advice}") from None
        try:
            return self._hidden(reply.choices[0].message.content or "")
        except (AttributeError, IndexError, TypeError):
            raise ConnectionError(f"{self.address} did not answer with a chat completion. Check the address.") from None

    def _hidden(self, text: str) -> str:
        """Take the key out of what a server says. One as short as vLLM's "EMPTY" is a placeholder, not a secret."""
        return text.replace(self._key, "[key]") if len(self._key) > len("EMPTY") else text


def _check_address(address: str) -> None:
    try:
        parts = urlsplit(address)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise InputError("The address must be a URL that begins with http:// or https://, and usually ends in /v1.")
    if parts.username or parts.password or parts.query:
        raise InputError(f"The address must hold no password and no query. Put the key into {KEY_VARIABLE}.")


def _require_positive(**settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not value > 0:
            raise InputError(f"{name} must be above 0, not {value}.")
