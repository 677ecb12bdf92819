"""The network that writes instructions."""

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import GenerationConfig

from vlnkit.speaker.bases import folded_adapters
from vlnkit.speaker.consensus import Consensus
from vlnkit.speaker.decoding import Decoding, continue_prompts
from vlnkit.speaker.gumbel import straight_through
from vlnkit.speaker.prompts import Prompt
from vlnkit.speaker.reader import PathReader, encode, evaluating, spoken
from vlnkit.utils.precision import rounded_count

USUAL_TOKENS = 64
CACHED_NUMBERS = 100_000_000  # the keys of as many candidates as this allows are held at once, at any batch size


class Generator(PathReader):
    """Writes an instruction and EOS after a prompt.

    Sentences are tensors of ids, ``[batch, tokens]``, that end at their first EOS or else fill their row.

    Args:
        model: A Hugging Face causal language model, with or without adapters.
        tokenizer: Its tokenizer.
        feature_size: The width of the view features.
        max_tokens: Where sentences are cut, real and generated alike. None is 64.
        feature_dropout: The share of the view features that training drops.
    """

    def __init__(
        self, model: Any, tokenizer: Any, feature_size: int, max_tokens: int | None, feature_dropout: float = 0.0
    ) -> None:
        super().__init__(model, tokenizer, feature_size, feature_dropout)
        self.max_tokens = max_tokens or USUAL_TOKENS
        self.phrases: dict[str, float] = {}  # the training text's commonest, for consensus
        self.end: int = tokenizer.eos_token_id
        # A chat model's own defaults, such as sampling, must not decide how instructions are decoded.
        language_model = model.get_base_model() if hasattr(model, "get_base_model") else model
        language_model.generation_config = GenerationConfig(eos_token_id=self.end, pad_token_id=self.end)

    def use_tokenizer(self, tokenizer: Any) -> None:
        """Change the vocabulary of a model that starts from random weights."""
        self.tokenizer = tokenizer
        for known in ("token_texts", "_blank_tokens"):
            vars(self).pop(known, None)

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

    def whole_ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Give each text's ids and EOS, however many they are."""
        return [[*row, self.end] for row in encode(self.tokenizer, [" ".join(text.split()) for text in texts])]

    def encode(self, texts: Sequence[str]) -> Tensor:
        """Turn text into sentences, in the form that sampling gives them."""
        cut = [torch.tensor(row[: self.max_tokens]) for row in self.whole_ids(texts)]
        return pad_sequence(cut, batch_first=True, padding_value=self.end).to(self.device)

    def decode(self, tokens: Tensor) -> list[str]:
        """Turn sentences into text, each on one line."""
        lengths = spoken(tokens, self.end).sum(dim=1).tolist()
        rows = [tuple(row[:length]) for row, length in zip(tokens.tolist(), lengths, strict=True)]
        distinct = dict.fromkeys(rows)
        texts = dict(zip(distinct, self._texts([*map(list, distinct)]), strict=True))
        return [" ".join(texts[row].split()) for row in rows]

    def forward(self, prompts: Sequence[Prompt], tokens: Tensor) -> Tensor:
        """Give the fp32 logits that predict each spoken token, row after row, ``[spoken tokens, vocabulary]``."""
        lengths = spoken(tokens, self.end).sum(dim=1).tolist()
        logits: dict[int, Tensor] = {}
        # A sentence's last token predicts nothing, so it is not fed in.
        for rows, inputs, starts in self.join(prompts, self.words(tokens), [length - 1 for length in lengths]):
            counts = [lengths[row] for row in rows]
            firsts = np.arange(len(rows)) * inputs.shape[1] + starts
            read = np.concatenate([first + np.arange(count) for first, count in zip(firsts, counts, strict=True)])
            logits.update(zip(rows, self._logits_at(inputs, read).split(counts), strict=True))
        return torch.cat([logits[row] for row in range(len(tokens))]).float()

    def _logits_at(self, inputs: Tensor, places: np.ndarray) -> Tensor:
        index = torch.as_tensor(np.resize(places, rounded_count(len(places))), device=self.device)

        def only_where_read(head: Any, hidden: tuple[Tensor, ...]) -> Tensor:
            return hidden[0].flatten(0, 1).index_select(0, index)[None]

        # Calling the head ourselves would miss what some models do to their logits after it.
        with self.model.get_output_embeddings().register_forward_pre_hook(only_where_read):
            return self.model(inputs_embeds=inputs, use_cache=False).logits.squeeze(0)[: len(places)]

    def surprisal(self, prompts: Sequence[Prompt], tokens: Tensor) -> Tensor:
        """Give each sentence's negative log-likelihood, summed over its tokens, ``[batch]``."""
        mask = spoken(tokens, self.end)
        each = functional.cross_entropy(self(prompts, tokens), tokens[mask], reduction="none")
        return each.new_zeros(mask.shape).masked_scatter(mask, each).sum(dim=1)

    def sample(self, prompts: Sequence[Prompt], noise: Tensor) -> Tensor:
        """Draw the sentences that Gumbel noise ``[batch, max_tokens, vocabulary]`` decides, without gradient."""
        with evaluating(self):
            inputs, present = self._left_padded(prompts)
            return continue_prompts(
                self.model,
                inputs,
                present,
                lambda logits, _, rows, place: (logits + noise[rows, place]).argmax(dim=1),
                self.end,
                self.max_tokens,
            )

    def relax(self, prompts: Sequence[Prompt], tokens: Tensor, noise: Tensor, temperature: float) -> Tensor:
        """Give sampled sentences as one-hot rows that pass gradients, ``[spoken tokens, vocabulary]``."""
        mask = spoken(tokens, self.end)
        return straight_through(self(prompts, tokens), noise[:, : mask.shape[1]][mask], tokens[mask], temperature)

    def write(
        self, prompts: Sequence[Prompt], decoding: Decoding, finish: Callable[[int, str], str] = lambda _, text: text
    ) -> list[list[str]]:
        """Give each prompt's instructions. None is empty, since an annotation file may not hold such.

        ``finish`` gives a text's final wording, from its prompt's number and the text, before any are chosen.
        """
        # Candidates are written for a few prompts at a time, to bound the memory.
        config = self.model.config.get_text_config()
        heads = config.num_attention_heads
        key_width = config.hidden_size * (getattr(config, "num_key_value_heads", None) or heads) // heads
        at_once = CACHED_NUMBERS // (config.num_hidden_layers * key_width * self.max_tokens)
        size = max(1, max(len(prompts), at_once) // decoding.candidates) if decoding.by_consensus else len(prompts)
        written, unfinished = list[list[str]](), set[str]()
        for first in range(0, len(prompts), size):
            with evaluating(self), folded_adapters(self.model):
                inputs, present = self._left_padded(prompts[first : first + size])
                tokens = decoding.run(self.model, inputs, present, self.end, self.max_tokens, self._blank_tokens)
            texts = [finish(first + row // decoding.written, text) for row, text in enumerate(self.decode(tokens))]
            unfinished.update(compress(texts, (tokens != self.end).all(dim=1).tolist()))
            written += [texts[row : row + decoding.written] for row in range(0, len(texts), decoding.written)]
        if decoding.by_consensus:
            consensus = Consensus(self.phrases)
            written = [consensus.choose(texts, decoding.instructions_per_path) for texts in written]
        if any(text in unfinished for texts in written for text in texts):
            warnings.warn(f"Some instructions were cut off at max_tokens={self.max_tokens}.", stacklevel=2)
        return written

    def _left_padded(self, prompts: Sequence[Prompt]) -> tuple[Tensor, Tensor]:
        """Give the prompts' vectors, which all end at the last position, and their attention mask."""
        table, heads = self.embed_prompts(prompts)
        index = pad_sequence([torch.from_numpy(head) for head in heads], True, -1, "left").to(self.device)
        return table[index], (index >= 0).long()

    def _texts(self, rows: list[list[int]]) -> list[str]:
        return self.tokenizer.batch_decode(rows, skip_special_tokens=True, clean_up_tokenization_spaces=False)
