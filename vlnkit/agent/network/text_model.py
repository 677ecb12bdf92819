"""What is known of a Hugging Face model without loading it, and how it reads many instructions at once."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from vlnkit.agent.speed.cuda_graphs import autocast_dtype
from vlnkit.agent.speed.packing import lengths_to_mask, to_tensor
from vlnkit.utils.cache import remembered
from vlnkit.utils.hugging_face import HUB_NAME

T = TypeVar("T")
TOKENS_IN_A_BATCH = 512


def folder_of(name: str, revision: str | None) -> Path | None:
    """Give the folder that has a model's or a tokenizer's files, if they are on this machine."""
    from huggingface_hub import try_to_load_from_cache

    if (folder := Path(name).expanduser()).is_dir():
        return folder
    if not HUB_NAME.fullmatch(name):
        return None
    files = (try_to_load_from_cache(name, file, revision=revision) for file in ("config.json", "tokenizer_config.json"))
    return next((Path(file).parent for file in files if isinstance(file, str)), None)


def cached_commit(name: str, revision: str | None) -> str | None:
    """Give the Hub commit whose files are on this machine, so that those are loaded, or else ``revision``."""
    if Path(name).expanduser().is_dir():
        return None
    folder = folder_of(name, revision)
    return folder.name if folder else revision  # the Hub's cache names a folder after its commit


def known(what: str, name: str, revision: str | None, find_out: Callable[[], T]) -> T:
    """Give a fact about a model or a tokenizer. It is found out again only if the files have changed."""
    folder = folder_of(name, revision)
    return remembered(what, folder, find_out) if folder else find_out()


def read_in_fixed_shapes(model: nn.Module, rows: Sequence[Sequence[int]], longest: int) -> list[np.ndarray]:
    """Give the states of each row of token ids, in float16. No row may be longer than ``longest``.

    Rounding depends on the shape of the model's batch. Here a row's own length decides that shape, so its states are
    the same in any batch size, on any number of devices, after a resume, and whatever the cache held before.
    """
    by_length = defaultdict(list)
    for number, row in enumerate(rows):
        unit = max(4, 1 << len(row).bit_length() >> 4)
        by_length[min(longest, -(-len(row) // unit) * unit)].append(number)
    device, states = next(model.parameters()).device, dict[int, Any]()
    # Autocast would convert frozen weights again for each batch.
    linear = {f"{name}.weight": part.weight for name, part in model.named_modules() if type(part) is nn.Linear}
    weights = {name: weight.to(autocast_dtype(device) or weight.dtype) for name, weight in linear.items()}
    for length, numbers in by_length.items():
        size = max(1, TOKENS_IN_A_BATCH // length)
        for first in range(0, len(numbers), size):
            batch = numbers[first : first + size]
            filled = [rows[number] for number in batch] + [[0]] * (size - len(batch))
            mask = lengths_to_mask(np.array([*map(len, filled), length]))[:-1]
            ids = np.zeros(mask.shape, int)
            ids[mask] = np.concatenate(filled)
            inputs = {"input_ids": to_tensor(ids, device), "attention_mask": to_tensor(mask, device)}
            found = torch.func.functional_call(model, weights, kwargs=inputs, tie_weights=False)[0]
            for number, padded in zip(batch, found.to("cpu", torch.float16).numpy(), strict=False):
                states[number] = padded[: len(rows[number])]
    return [states[number] for number in range(len(rows))]
