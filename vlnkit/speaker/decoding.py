"""Choosing a sentence's tokens, one after another."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional
from transformers import LlamaForCausalLM, TopPLogitsWarper

from vlnkit.errors import InputError

Choose = Callable[[Tensor, Tensor, int], Tensor]
CACHE = "cache" if "cache" in inspect.signature(LlamaForCausalLM.forward).parameters else "past_key_values"  # renamed
KEPT_SHARE = 0.85  # dropping finished rows copies the cache, so it waits until fewer than this share go on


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

        def choose(logits: Tensor, rows: Tensor, place: int) -> Tensor:
            if place == 0:
                logits[:, blank] = -torch.inf
            if self.by_consensus:
                return self.draw(logits, quantiles[place, rows % self.written])
            return self.draw(logits, 1 - torch.rand_like(logits[:, 0])) if self.sample else logits.argmax(dim=1)

        return continue_prompts(model, inputs, present, choose, end, max_tokens, self.written)

    def draw(self, logits: Tensor, quantiles: Tensor) -> Tensor:
        """Give each row's token at a quantile in (0, 1]. ``torch.multinomial`` would draw a number for every word."""
        logits = logits / self.sampling_temperature
        if self.top_p < 1:
            logits = TopPLogitsWarper(self.top_p)(None, logits)
        totals = logits.softmax(dim=1).cumsum(dim=1)
        return torch.searchsorted(totals, quantiles[:, None] * totals[:, -1:]).squeeze(1)


def continue_prompts(
    model: Any, inputs: Tensor, present: Tensor, choose: Choose, end: int, max_tokens: int, copies: int = 1
) -> Tensor:
    """Write sentences with the key-value cache. Unlike ``generate``, this stops computing those that have ended.

    Args:
        model: A Hugging Face causal language model.
        inputs: The prompts' vectors, padded on the left, ``[batch, positions, width]``.
        present: 1 where they are no padding, ``[batch, positions]``.
        choose: Gives the next tokens from fp32 logits, the numbers of their sentences, and their place in them.
        end: The token that ends a sentence, and fills its row.
        max_tokens: Where sentences are cut.
        copies: How many sentences each prompt gets. It is read once.

    Returns:
        Each prompt's sentences together, ``[batch * copies, tokens]``.
    """
    positions = (present.cumsum(dim=1) - 1).clamp(min=0)
    output = model(
        inputs_embeds=inputs, attention_mask=present, position_ids=positions, use_cache=True, logits_to_keep=1
    )
    cache, logits = getattr(output, CACHE), output.logits[:, -1]
    rows = torch.arange(len(inputs) * copies, device=inputs.device)
    if copies > 1:
        cache.reorder_cache(rows // copies)
        logits, present = logits[rows // copies], present[rows // copies]
    tokens = rows.new_full((len(rows), max_tokens), end)
    going = torch.ones_like(rows, dtype=torch.bool)
    for place in range(max_tokens):
        chosen = choose(logits.float(), rows, place).where(going, end)
        tokens[rows, place], going = chosen, chosen != end
        if place == max_tokens - 1 or not (left := int(going.sum())):
            break
        if left < KEPT_SHARE * len(rows):
            kept = going.nonzero().squeeze(1)
            cache.reorder_cache(kept)
            rows, chosen, going, present = rows[kept], chosen[kept], going[kept], present[kept]
        positions, present = present.sum(dim=1, keepdim=True), functional.pad(present, (0, 1), value=1)
        logits = model(
            input_ids=chosen[:, None], attention_mask=present, position_ids=positions, use_cache=True, **{CACHE: cache}
        ).logits[:, -1]
    return tokens[:, : place + 1]
