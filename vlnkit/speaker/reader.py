"""What the generator and the discriminator share: a language model that reads a path before a sentence."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from vlnkit.speaker.prompts import CUES, Prompt
from vlnkit.training.dropout import Dropout
from vlnkit.utils.precision import reused_casts, steady_attention

POSITIONS_IN_A_GROUP, NUMBERS_IN_A_GROUP = 400, 128_000  # a narrow model needs more positions to be worth a call


class ViewProjection(nn.Module):
    """Turns views into vectors that are, at first, as long as the model's word embeddings."""

    def __init__(self, feature_size: int, words: Tensor, dropout: float = 0.0) -> None:
        super().__init__()
        width = words.shape[1]
        self.dropout = Dropout(dropout)
        self.features = nn.Linear(feature_size, width)
        self.cues = nn.Linear(CUES, width, bias=False)
        self.gain = nn.Parameter(torch.full((width,), words.std().item()))

    def forward(self, views: Tensor, cues: Tensor) -> Tensor:
        """Map ``[views, feature_size]`` and ``[views, 5]`` to ``[views, width]``."""
        with torch.autocast(views.device.type, enabled=False):  # too small to prepare a kernel for each count of views
            mixed = self.features(self.dropout(functional.layer_norm(views, views.shape[-1:]))) + self.cues(cues)
        return functional.rms_norm(mixed, self.gain.shape, self.gain)


class PathReader(nn.Module):
    """A language model whose input starts with ``[views] [text] BOS``.

    Args:
        model: A Hugging Face model, with or without adapters. What requires a gradient now is what trains.
        tokenizer: Its tokenizer.
        feature_size: The width of the view features.
        feature_dropout: The share of them that training drops.
    """

    def __init__(self, model: Any, tokenizer: Any, feature_size: int, feature_dropout: float = 0.0) -> None:
        super().__init__()
        self.model, self.tokenizer = model, tokenizer
        self.projection = ViewProjection(feature_size, self.words.weight, feature_dropout).to(self.device)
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

    def embed_prompts(self, prompts: Sequence[Prompt]) -> tuple[Tensor, list[np.ndarray]]:
        """Give all prompts' input vectors as one table, ``[positions, width]``, and each prompt's rows in it."""
        views = torch.as_tensor(np.concatenate([prompt.views for prompt in prompts]), device=self.device)
        cues = torch.as_tensor(np.concatenate([prompt.cues for prompt in prompts]), device=self.device)
        start = self.tokenizer.eos_token_id if self.tokenizer.bos_token_id is None else self.tokenizer.bos_token_id
        texts = [[*ids, start] for ids in encode(self.tokenizer, [prompt.text for prompt in prompts])]
        read = self.words(torch.tensor([token for text in texts for token in text], device=self.device))
        seen_at = _runs([len(prompt.views) for prompt in prompts])
        read_at = _runs([len(text) for text in texts], first=len(views))
        table = torch.cat([self.projection(views, cues).to(read.dtype), read])
        return table, [np.concatenate(parts) for parts in zip(seen_at, read_at, strict=True)]

    def join(
        self, prompts: Sequence[Prompt], sentences: Tensor, lengths: Sequence[int]
    ) -> Iterator[tuple[list[int], Tensor, list[int]]]:
        """Put each sentence's vectors straight after its prompt's, in groups of rows that are about equally long.

        Padding comes last, where a causal model cannot see it, so no attention mask is needed.

        Args:
            prompts: One for each sentence.
            sentences: Embedded tokens, ``[batch, tokens, width]``.
            lengths: How many of each row's tokens to keep.

        Yields:
            A group's rows of the batch, their input, ``[rows, positions, width]``, and the position of each one's BOS.
        """
        table, heads = self.embed_prompts(prompts)
        firsts = len(table) + sentences.shape[1] * np.arange(len(heads))
        places = [
            np.append(head, first + np.arange(length))
            for head, first, length in zip(heads, firsts, lengths, strict=True)
        ]
        table = torch.cat([table, sentences.flatten(0, 1).to(table.dtype)])
        # A CPU pays for padding, and a GPU for each call.
        size = max(POSITIONS_IN_A_GROUP, NUMBERS_IN_A_GROUP // table.shape[1])
        groups = max(1, sum(map(len, places)) // size) if self.device.type == "cpu" else 1
        order = np.argsort([len(row) for row in places], kind="stable")
        for rows in np.array_split(order, min(groups, len(order))):
            index = pad_sequence([torch.from_numpy(places[row]) for row in rows], batch_first=True)
            yield rows.tolist(), functional.embedding(index.to(self.device), table), [len(heads[r]) - 1 for r in rows]


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Switch gradients and a network's dropout off."""
    training = network.training
    network.eval()
    try:
        with torch.no_grad(), reused_casts(), steady_attention():
            yield
    finally:
        network.train(training)


def _runs(lengths: Sequence[int], first: int = 0) -> list[np.ndarray]:
    """Cut the numbers from ``first`` on into runs of these lengths."""
    return np.split(first + np.arange(sum(lengths)), np.cumsum(lengths[:-1], dtype=int))


def encode(tokenizer: Any, texts: Sequence[str]) -> list[list[int]]:
    """Give each text's token ids, with no special tokens added."""
    return tokenizer(list(texts), add_special_tokens=False)["input_ids"]


def spoken(tokens: Tensor, end: int) -> Tensor:
    """Mark each row's tokens up to and including its first ``end``, ``[batch, tokens]``."""
    ends = (tokens == end).long()
    return ends.cumsum(dim=1) == ends
