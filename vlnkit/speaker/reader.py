"""What the generator and the discriminator share: a language model that reads a path before a sentence."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from vlnkit.speaker.prompts import CUES, Prompt


class ViewProjection(nn.Module):
    """Turns views into vectors that are, at first, as long as the model's word embeddings."""

    def __init__(self, feature_size: int, words: Tensor) -> None:
        super().__init__()
        width = words.shape[1]
        self.features = nn.Linear(feature_size, width)
        self.cues = nn.Linear(CUES, width, bias=False)
        self.gain = nn.Parameter(torch.full((width,), words.std().item()))

    def forward(self, views: Tensor, cues: Tensor) -> Tensor:
        """Map ``[views, feature_size]`` and ``[views, 5]`` to ``[views, width]``."""
        mixed = self.features(functional.layer_norm(views, views.shape[-1:])) + self.cues(cues)
        return functional.rms_norm(mixed.float(), self.gain.shape, self.gain)


class PathReader(nn.Module):
    """A language model whose input starts with ``[views] [text] BOS``.

    Args:
        model: A Hugging Face model, with or without adapters. What requires a gradient now is what trains.
        tokenizer: Its tokenizer.
        feature_size: The width of the view features.
    """

    def __init__(self, model: Any, tokenizer: Any, feature_size: int) -> None:
        super().__init__()
        self.model, self.tokenizer = model, tokenizer
        self.projection = ViewProjection(feature_size, self.words.weight).to(self.device)
        self._frozen = {f"model.{name}" for name, weight in model.named_parameters() if not weight.requires_grad}

    @property
    def words(self) -> nn.Embedding:
        """The model's word embeddings."""
        return self.model.get_input_embeddings()

    @property
    def device(self) -> torch.device:
        """Where the model is."""
        return self.words.weight.device

    def trained_weights(self) -> dict[str, nn.Parameter]:
        """Give everything but the frozen base."""
        return {name: weight for name, weight in self.named_parameters() if name not in self._frozen}

    def embed_prompts(self, prompts: Sequence[Prompt]) -> list[Tensor]:
        """Give each prompt's input vectors, ``[its length, width]``."""
        views = torch.as_tensor(np.concatenate([prompt.views for prompt in prompts]), device=self.device)
        cues = torch.as_tensor(np.concatenate([prompt.cues for prompt in prompts]), device=self.device)
        seen = self.projection(views, cues).to(self.words.weight.dtype).split([len(each.views) for each in prompts])
        start = self.tokenizer.eos_token_id if self.tokenizer.bos_token_id is None else self.tokenizer.bos_token_id
        texts = [[*ids, start] for ids in encode(self.tokenizer, [prompt.text for prompt in prompts])]
        ids = torch.tensor([token for text in texts for token in text], device=self.device)
        read = self.words(ids).split([len(text) for text in texts])
        return [torch.cat(parts) for parts in zip(seen, read, strict=True)]

    def join(self, prompts: Sequence[Prompt], sentences: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Put each sentence's vectors straight after its prompt's.

        Padding comes last, where a causal model cannot see it, so no attention mask is needed.

        Args:
            prompts: One for each sentence.
            sentences: Embedded tokens, ``[batch, tokens, width]``.
            lengths: How many of each row's tokens to keep, ``[batch]``.

        Returns:
            The model's input, ``[batch, positions, width]``, and the position of each row's BOS, ``[batch]``.
        """
        heads = self.embed_prompts(prompts)
        parts = zip(heads, sentences.to(heads[0].dtype), lengths.tolist(), strict=True)
        rows = [torch.cat([head, sentence[:length]]) for head, sentence, length in parts]
        return pad_sequence(rows, batch_first=True), lengths.new_tensor([len(head) - 1 for head in heads])


def encode(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    """Give each text's token ids, with no special tokens added."""
    return tokenizer(list(texts), add_special_tokens=False)["input_ids"]


def spoken(tokens: Tensor, end: int) -> Tensor:
    """Mark each row's tokens up to and including its first ``end``, ``[batch, tokens]``."""
    ends = (tokens == end).long()
    return ends.cumsum(dim=1) == ends
