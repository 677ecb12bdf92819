"""Key-value caches for decoding. A branch is a prompt with the tokens that have been written after it so far."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, DynamicLayer, LlamaForCausalLM

from vlnkit.utils.precision import rounded_count

CACHE = "cache" if "cache" in inspect.signature(LlamaForCausalLM.forward).parameters else "past_key_values"  # renamed
KEPT_SHARE = 0.85  # dropping finished rows copies the cache, so it waits until fewer than this share go on
SHARED_ATTENTION = "vlnkit-shared"  # its name in transformers' registry
# Their attention reads just what they cache. Others compress their keys, bias the scores or have recurrent layers.
SHARING_FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "gemma", "phi3", "olmo2", "smollm3", "gpt2")


class Branches(Protocol):
    def extend(self, parents: Tensor, tokens: Tensor) -> Tensor:
        """Replace the branches with ``parents``, each followed by its token, and give their next logits."""


@contextmanager
def read_prompts(model: Any, inputs: Tensor, present: Tensor, most_tokens: int) -> Iterator[tuple[Branches, Tensor]]:
    """Give the prompts as the first branches, with their next logits. ``most_tokens`` bounds all that are added."""
    positions = (present.cumsum(dim=1) - 1).clamp(min=0)
    output = model(
        inputs_embeds=inputs, attention_mask=present, position_ids=positions, use_cache=True, logits_to_keep=1
    )
    cache, logits, usual = getattr(output, CACHE), output.logits[:, -1], model.config._attn_implementation
    sees_all = all(type(layer) is DynamicLayer for layer in cache.layers)  # no sliding window
    if not (model.config.model_type in SHARING_FAMILIES and sees_all and inputs.is_cpu):  # it has not run on a GPU
        yield CopiedBranches(model, cache, present), logits
        return
    AttentionInterface.register(SHARED_ATTENTION, _attend)
    model.config._attn_implementation = SHARED_ATTENTION
    try:
        yield SharedBranches(model, cache, present, most_tokens), logits
    finally:
        model.config._attn_implementation = usual


class CopiedBranches:
    """Gives each branch a row of the model's own cache."""

    def __init__(self, model: Any, cache: Any, present: Tensor) -> None:
        self.model, self.cache, self.present = model, cache, present
        self.rows = torch.arange(len(present), device=present.device)

    def extend(self, parents: Tensor, tokens: Tensor) -> Tensor:
        rows = self.rows[parents]
        if len(rows) < KEPT_SHARE * len(self.present) or len(rows.unique()) < len(rows):
            self.cache.reorder_cache(rows)
            self.present, rows = self.present[rows], torch.arange(len(rows), device=rows.device)
        fed = tokens.new_zeros(len(self.present)).index_copy(0, rows, tokens)
        positions = self.present.sum(dim=1, keepdim=True)
        self.rows, self.present = rows, functional.pad(self.present, (0, 1), value=1)
        options = {"attention_mask": self.present, "position_ids": positions, "use_cache": True, CACHE: self.cache}
        return self.model(input_ids=fed[:, None], **options).logits[rows, -1]


class SharedBranches:
    """Keeps each position's keys and values once, in a table. A branch is a list of its slots there.

    Attention reads the table in place, so branches share their prompt and their common start, and nothing is copied.
    """

    def __init__(self, model: Any, cache: Any, present: Tensor, most_tokens: int) -> None:
        self.model, self.used = model, present.numel()
        self.slots = torch.arange(self.used, dtype=torch.int32).view_as(present)
        self.present = present.bool()
        self.tables = [[self._table(part, most_tokens) for part in (each.keys, each.values)] for each in cache.layers]
        self.patterns: dict[tuple[int, int], Tensor] = {}

    def _table(self, prompts: Tensor, most_tokens: int) -> Tensor:
        _, heads, _, width = prompts.shape
        # It takes memory only as it is filled. NumPy asks for huge pages, which makes that cheaper.
        table = torch.from_numpy(np.empty((self.used + most_tokens, heads, width), np.float32))
        table[: self.used] = prompts.transpose(1, 2).flatten(0, 1)
        return table

    def extend(self, parents: Tensor, tokens: Tensor) -> Tensor:
        count, present = len(tokens), self.present[parents]
        new = torch.arange(self.used, self.used + count, dtype=torch.int32)
        self.slots = torch.cat([self.slots[parents], new[:, None]], dim=1)
        self.present, self.used, self.patterns = functional.pad(present, (0, 1), value=True), self.used + count, {}
        padding = (0, rounded_count(count) - count if count > 16 else 0)
        fed, positions = (functional.pad(each, padding)[None] for each in (tokens, present.sum(dim=1)))
        return self.model(input_ids=fed, position_ids=positions, use_cache=False, branches=self).logits[0, :count]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, scaling: float) -> Tensor:
        """Store the new tokens' keys and values, and give what they read. All are ``[tokens, heads, width]``."""
        (count, length), (keys, values) = self.slots.shape, self.tables[layer]
        keys[self.used - count : self.used], values[self.used - count : self.used] = key[:count], value[:count]
        pattern = self._pattern(query.shape[1], key.shape[1])
        with torch.autocast("cpu", enabled=False):
            asked, known = query[:count].flatten(0, 1).float(), keys[: self.used].flatten(0, 1)
            scores = torch.sparse.sampled_addmm(pattern, asked, known.T, alpha=scaling).values().view(-1, length)
            seen = pattern.col_indices().view(-1, length)
            read = functional.embedding_bag(
                seen, values.flatten(0, 1), mode="sum", per_sample_weights=scores.softmax(1)
            )
        return functional.pad(read.view(count, query.shape[1], -1).to(value.dtype), (0, 0, 0, 0, 0, len(query) - count))

    def _pattern(self, heads: int, key_heads: int) -> Tensor:
        """Give a sparse attention mask from each new token's heads to the table's. Padding has minus infinity."""
        if (heads, key_heads) not in self.patterns:
            count, length = self.slots.shape
            head = torch.arange(heads, dtype=torch.int32)[:, None] // (heads // key_heads)
            columns = (self.slots[:, None] * key_heads + head).flatten()
            mask = torch.where(self.present, 0.0, -torch.inf)[:, None].expand(-1, heads, -1).flatten()
            starts = torch.arange(0, len(columns) + 1, length, dtype=torch.int32)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
                self.patterns[heads, key_heads] = torch.sparse_csr_tensor(
                    starts, columns, mask, (count * heads, self.used * key_heads), check_invariants=False
                )
        return self.patterns[heads, key_heads]


def _attend(
    layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, branches: SharedBranches, **options: Any
) -> tuple[Tensor, None]:
    scaling = options.get("scaling") or query.shape[-1] ** -0.5
    query, key, value = (each[0].transpose(0, 1) for each in (query, key, value))
    return branches.attend(layer.layer_idx, query, key, value, scaling)[None], None  # type: ignore[arg-type]
