"""The network that writes instructions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig, LogitsProcessorList

from vlnkit.errors import InputError
from vlnkit.speaker.gumbel import AddNoise, straight_through
from vlnkit.speaker.prompts import Prompt
from vlnkit.speaker.reader import PathReader, encode, spoken


@dataclass(frozen=True)
class Decoding:
    """How instructions are chosen. :class:`~vlnkit.speaker.Speaker` explains the fields."""

    instructions_per_path: int = 1
    beams: int = 1
    sample: bool = False
    sampling_temperature: float = 1.0
    top_p: float = 1.0

    def __post_init__(self) -> None:
        if min(self.instructions_per_path, self.beams) < 1 or self.sampling_temperature <= 0 or not 0 < self.top_p <= 1:
            raise InputError(
                "instructions_per_path and beams must be at least 1, sampling_temperature above 0, and top_p in (0, 1]."
            )
        if self.instructions_per_path > self.beams and not (self.sample and self.beams == 1):
            raise InputError(
                f"{self.instructions_per_path} instructions for each path need as many beams, or sample=true."
            )

    def options(self) -> dict[str, Any]:
        """Give the arguments for ``transformers``' ``generate``."""
        sampling = {"temperature": self.sampling_temperature, "top_p": self.top_p, "top_k": 0} if self.sample else {}
        search = {"num_return_sequences": self.instructions_per_path, "num_beams": self.beams}
        return search | sampling | {"do_sample": self.sample}


class Generator(PathReader):
    """Writes an instruction and EOS after a prompt.

    Sentences are tensors of ids, ``[batch, tokens]``, that end at their first EOS or else fill their row.

    Args:
        model: A Hugging Face causal language model, with or without adapters.
        tokenizer: Its tokenizer.
        feature_size: The width of the view features.
        max_tokens: Where sentences are cut, real and generated alike.
    """

    def __init__(self, model: Any, tokenizer: Any, feature_size: int, max_tokens: int) -> None:
        super().__init__(model, tokenizer, feature_size)
        self.max_tokens = max_tokens
        self.end: int = tokenizer.eos_token_id
        # A chat model's own defaults, such as sampling, must not decide how instructions are decoded.
        language_model = model.get_base_model() if hasattr(model, "get_base_model") else model
        language_model.generation_config = GenerationConfig(eos_token_id=self.end, pad_token_id=self.end)

    @cached_property
    def token_texts(self) -> list[str]:
        """What each token adds to a sentence, its leading space included. Special tokens add nothing."""
        # Alone, a token would lose its space to tokenizers that strip the one at the start.
        lead = encode(self.tokenizer, ["a"])[0]
        known = range(min(len(self.tokenizer), self.words.num_embeddings))
        first, *texts = self._texts([lead, *([*lead, token] for token in known)])
        return [text.removeprefix(first) for text in texts] + [""] * (self.words.num_embeddings - len(known))

    @cached_property
    def _blank_tokens(self) -> list[int]:
        return [token for token, text in enumerate(self.token_texts) if not text.strip()]

    def encode(self, texts: Sequence[str]) -> Tensor:
        """Turn text into sentences, in the form that sampling gives them."""
        rows = encode(self.tokenizer, [" ".join(text.split()) for text in texts])
        cut = [torch.tensor([*row, self.end][: self.max_tokens]) for row in rows]
        return pad_sequence(cut, batch_first=True, padding_value=self.end).to(self.device)

    def decode(self, tokens: Tensor) -> list[str]:
        """Turn sentences into text, each on one line."""
        texts = self._texts(tokens.where(spoken(tokens, self.end), self.end).tolist())
        return [" ".join(text.split()) for text in texts]

    def forward(self, prompts: Sequence[Prompt], tokens: Tensor) -> Tensor:
        """Give the fp32 logits that predict each spoken token, row after row, ``[spoken tokens, vocabulary]``."""
        # A sentence's last token predicts nothing, so it is not fed in.
        inputs, starts = self.join(prompts, self.words(tokens), spoken(tokens, self.end).sum(dim=1) - 1)
        rows, places = spoken(tokens, self.end).nonzero(as_tuple=True)

        def only_where_read(head: Any, hidden: tuple[Tensor, ...]) -> Tensor:
            return hidden[0][rows, starts[rows] + places][None]

        # Calling the head ourselves would miss what some models do to their logits after it.
        with self.model.get_output_embeddings().register_forward_pre_hook(only_where_read):
            return self.model(inputs_embeds=inputs, use_cache=False).logits[0].float()

    def surprisal(self, prompts: Sequence[Prompt], tokens: Tensor) -> Tensor:
        """Give each sentence's negative log-likelihood, summed over its tokens, ``[batch]``."""
        mask = spoken(tokens, self.end)
        each = functional.cross_entropy(self(prompts, tokens), tokens[mask], reduction="none")
        return each.new_zeros(mask.shape).masked_scatter(mask, each).sum(dim=1)

    def sample(self, prompts: Sequence[Prompt], noise: Tensor) -> Tensor:
        """Draw the sentences that Gumbel noise ``[batch, max_tokens, vocabulary]`` decides, without gradient."""
        return self._generate(prompts, logits_processor=LogitsProcessorList([AddNoise(noise)]))

    def relax(self, prompts: Sequence[Prompt], tokens: Tensor, noise: Tensor, temperature: float) -> Tensor:
        """Give sampled sentences as one-hot rows that pass gradients, ``[spoken tokens, vocabulary]``."""
        mask = spoken(tokens, self.end)
        return straight_through(self(prompts, tokens), noise[:, : mask.shape[1]][mask], tokens[mask], temperature)

    def write(self, prompts: Sequence[Prompt], decoding: Decoding) -> list[list[str]]:
        """Give each prompt's instructions. None is empty, since an annotation file may not hold such."""
        texts = self.decode(self._generate(prompts, begin_suppress_tokens=self._blank_tokens, **decoding.options()))
        count = decoding.instructions_per_path
        return [texts[first : first + count] for first in range(0, len(texts), count)]

    @torch.no_grad()
    def _generate(self, prompts: Sequence[Prompt], **options: Any) -> Tensor:
        heads = self.embed_prompts(prompts)
        present = [head.new_ones(len(head), dtype=torch.long) for head in heads]
        training = self.model.training
        self.model.eval()
        try:
            return self.model.generate(
                inputs_embeds=pad_sequence(heads, batch_first=True, padding_side="left"),
                attention_mask=pad_sequence(present, batch_first=True, padding_side="left"),
                max_new_tokens=self.max_tokens,
                use_cache=True,
                **options,
            )
        finally:
            self.model.train(training)

    def _texts(self, rows: list[list[int]]) -> list[str]:
        return self.tokenizer.batch_decode(rows, skip_special_tokens=True, clean_up_tokenization_spaces=False)
