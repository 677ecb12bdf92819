"""The network that tells real instructions from generated ones, and its bridge from the generator's vocabulary."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vlnkit.speaker.generator import Generator
from vlnkit.speaker.prompts import Prompt
from vlnkit.speaker.reader import PathReader, encode, spoken


def bridge_table(generator: Generator, tokenizer: Any, words: nn.Embedding) -> Tensor:
    """Embed each of the generator's tokens as the mean of another model's ``words`` for its text.

    Returns:
        ``[the generator's vocabulary, the other model's width]``. EOS becomes the other's EOS.
    """
    # After a line break a word's ending stays an ending. At the start, some tokenizers would put a space before it.
    lead, *led = encode(tokenizer, ["\n", *(f"\n{text}" for text in generator.token_texts)])
    pieces = [ids[len(lead) :] if ids[: len(lead)] == lead else ids for ids in led]
    pieces[generator.end] = [tokenizer.eos_token_id]
    device = words.weight.device
    flat = torch.tensor([piece for ids in pieces for piece in ids], device=device)
    offsets = torch.tensor([0, *map(len, pieces[:-1])], device=device).cumsum(dim=0)
    return functional.embedding_bag(flat, _every_word(words), offsets, mode="mean")


class Discriminator(PathReader):
    """Reads a prompt and a sentence in the generator's ids, and gives its verdict at the sentence's last token.

    Args:
        model: A Hugging Face causal model without its output layer, with or without adapters.
        tokenizer: Its tokenizer, which reads the prompt's text.
        feature_size: The width of the view features.
        generator: Whose sentences it judges.
        feature_dropout: The share of the view features that training drops.
    """

    bridge: Tensor | None

    def __init__(
        self, model: Any, tokenizer: Any, feature_size: int, generator: Generator, feature_dropout: float = 0.0
    ) -> None:
        super().__init__(model, tokenizer, feature_size, feature_dropout)
        self.end = generator.end
        self.verdict = nn.Linear(model.config.hidden_size, 1).to(self.device)
        alike = self.words.num_embeddings == generator.words.num_embeddings
        alike = alike and tokenizer.get_vocab() == generator.tokenizer.get_vocab()
        self.register_buffer("bridge", None if alike else bridge_table(generator, tokenizer, self.words), False)

    def embed(self, tokens: Tensor, one_hot: Tensor | None = None) -> Tensor:
        """Give fp32 vectors for the generator's ids, ``[batch, tokens, width]``.

        ``one_hot``, from ``Generator.relax``, leaves their values as they are and receives their gradient.
        """
        vectors = (self.words(tokens) if self.bridge is None else self.bridge[tokens]).float()
        if one_hot is None:
            return vectors
        table = _every_word(self.words) if self.bridge is None else self.bridge
        with torch.autocast(self.device.type, enabled=False):
            mixed = (one_hot.to(table.dtype) @ table).float()
        return vectors.detach().masked_scatter(spoken(tokens, self.end)[..., None], mixed)

    def forward(self, prompts: Sequence[Prompt], tokens: Tensor, vectors: Tensor | None = None) -> Tensor:
        """Give the fp32 logit that each sentence is real, ``[batch]``. ``vectors`` default to ``embed(tokens)``."""
        lengths = spoken(tokens, self.end).sum(dim=1).tolist()
        ends: dict[int, Tensor] = {}
        for rows, inputs, starts in self.join(prompts, self.embed(tokens) if vectors is None else vectors, lengths):
            hidden = self.model(inputs_embeds=inputs, use_cache=False).last_hidden_state
            at = [start + lengths[row] for row, start in zip(rows, starts, strict=True)]
            ends.update(zip(rows, hidden[list(range(len(rows))), at], strict=True))
        last = torch.stack([ends[row] for row in range(len(tokens))]).float()
        with torch.autocast(self.device.type, enabled=False):
            return self.verdict(functional.layer_norm(last, last.shape[-1:])).squeeze(1)


@torch.no_grad()
def _every_word(words: nn.Embedding) -> Tensor:
    """Give an embedding's whole table. Some models scale theirs on the way out, so its weight would not do."""
    return words(torch.arange(words.num_embeddings, device=words.weight.device))
