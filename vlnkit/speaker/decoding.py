"""Choosing a sentence's tokens, one after another."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional
from transformers import TopPLogitsWarper

from vlnkit.errors import InputError
from vlnkit.speaker.caches import read_prompts

Choose = Callable[[Tensor, Tensor, Tensor, int], Tensor]
BLOCK = 64  # a draw finds its block of words first, because a running sum over all words is slow


@dataclass(frozen=True)
class Decoding:
    """How instructions are chosen. ``Speaker`` explains the fields."""

    instructions_per_path: int = 1
    beams: int = 1
    sample: bool = False
    sampling_temperature: float = 1.0
    top_p: float = 1.0
    candidates: int = 1

    def __post_init__(self) -> None:
        counts = self.instructions_per_path, self.beams, self.candidates
        if min(counts) < 1 or self.sampling_temperature <= 0 or not 0 < self.top_p <= 1:
            raise InputError(
                "instructions_per_path, beams and candidates must be at least 1, sampling_temperature above 0, "
                "and top_p in (0, 1]."
            )
        most = self.candidates if self.by_consensus else self.beams
        if self.instructions_per_path > most and not (self.sample and self.beams == 1):
            raise InputError(
                f"{self.instructions_per_path} instructions for each path need as many beams or candidates, "
                "or sample=true."
            )

    def changed(self, **settings: Any) -> Self:
        """Give a copy with other settings, and refuse any of those that would then do nothing."""
        new = replace(self, **settings)
        if settings.get("candidates", 1) > 1 and not new.by_consensus:
            raise InputError("candidates replaces greedy decoding, so it needs beams=1 and sample=false.")
        for name in ("sampling_temperature", "top_p"):
            if settings.get(name, 1) != 1 and not (new.sample or new.by_consensus):
                raise InputError(f"{name} applies only with sample=true or with candidates.")
        return new

    @property
    def by_consensus(self) -> bool:
        """Whether instructions are chosen among candidates. That replaces greedy decoding, and no other."""
        return self.candidates > 1 and self.beams == 1 and not self.sample

    @property
    def written(self) -> int:
        """How many sentences each prompt gets, before any are chosen."""
        return self.candidates if self.by_consensus else self.instructions_per_path

    def run(self, model: Any, inputs: Tensor, present: Tensor, end: int, max_tokens: int, blank: list[int]) -> Tensor:
        """Give each prompt's sentences. None starts with a ``blank`` token."""
        if self.beams > 1:
            sampling = {"temperature": self.sampling_temperature, "top_p": self.top_p, "top_k": 0}
            return model.generate(
                inputs_embeds=inputs,
                attention_mask=present,
                max_new_tokens=max_tokens,
                use_cache=True,
                begin_suppress_tokens=blank,
                num_beams=self.beams,
                num_return_sequences=self.instructions_per_path,
                do_sample=self.sample,
                **(sampling if self.sample else {}),
            )

        # Every path's candidates use the same evenly spread numbers, so that consensus leaves nothing to chance.
        order = torch.rand(max_tokens, self.written, generator=torch.Generator().manual_seed(0)).argsort(dim=1)
        quantiles = ((order + 0.5) / self.written).to(inputs.device)

        def choose(logits: Tensor, branch: Tensor, rows: Tensor, place: int) -> Tensor:
            if place == 0:
                logits[:, blank] = -torch.inf
            if self.by_consensus:
                return self.draw(logits, quantiles[place, rows % self.written], branch)
            if self.sample:
                return self.draw(logits, 1 - torch.rand(len(rows), device=rows.device), branch)
            return logits.argmax(dim=1)[branch]

        return continue_prompts(model, inputs, present, choose, end, max_tokens, self.written)

    def draw(self, logits: Tensor, quantiles: Tensor, branch: Tensor) -> Tensor:
        """Give the token at each quantile in (0, 1] of its ``branch``'s logits. ``torch.multinomial`` is slower."""
        logits = (logits - logits.amax(dim=1, keepdim=True)).div_(self.sampling_temperature)
        if self.top_p < 1:
            logits = TopPLogitsWarper(self.top_p)(None, logits)
        shares = logits.exp_()
        if spare := -shares.shape[1] % BLOCK:
            shares = functional.pad(shares, (0, spare))
        blocks = shares.unflatten(1, (-1, BLOCK))
        block, within = _locate(blocks.sum(dim=2)[branch], quantiles)
        return block * BLOCK + _locate(blocks[branch, block], within)[0]


def _locate(shares: Tensor, quantiles: Tensor) -> tuple[Tensor, Tensor]:
    """Give the column at which each row reaches its quantile, and how far into that column's share it does."""
    totals = functional.pad(shares.cumsum(dim=1), (1, 0))
    sought = quantiles[:, None] * totals[:, -1:]
    after = torch.searchsorted(totals, sought).clamp(1, shares.shape[1])
    low, high = totals.gather(1, after - 1), totals.gather(1, after)
    return after.squeeze(1) - 1, ((sought - low) / (high - low)).squeeze(1)


def continue_prompts(
    model: Any, inputs: Tensor, present: Tensor, choose: Choose, end: int, max_tokens: int, copies: int = 1
) -> Tensor:
    """Write sentences. Unlike ``generate``, this computes a common start once, and drops those that have ended.

    Args:
        model: A Hugging Face causal language model.
        inputs: The prompts' vectors, padded on the left, ``[batch, positions, width]``.
        present: 1 where they are no padding, ``[batch, positions]``.
        choose: Gives the next tokens from fp32 logits and each sentence's row in them, number and length.
        end: The token that ends a sentence, and fills its row.
        max_tokens: Where sentences are cut.
        copies: How many sentences each prompt gets. It is read once.

    Returns:
        Each prompt's sentences together, ``[batch * copies, tokens]``.
    """
    rows = torch.arange(len(inputs) * copies, device=inputs.device)
    branch = rows // copies  # of each sentence that goes on
    tokens = rows.new_full((len(rows), max_tokens), end)
    with read_prompts(model, inputs, present, tokens.numel()) as (branches, logits):
        for place in range(max_tokens):
            tokens[rows, place] = chosen = choose(logits.float(), branch, rows, place)
            going = (chosen != end).nonzero().squeeze(1)
            if place == max_tokens - 1 or not len(going):
                break
            words, rows = logits.shape[1], rows[going]
            distinct, branch = (branch * words + chosen)[going].unique(return_inverse=True)
            logits = branches.extend(distinct // words, distinct % words)
    return tokens[:, : place + 1]
