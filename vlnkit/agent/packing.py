"""Tokens without padding: matrix products run on real tokens alone, and only attention sees rectangles."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

PINNED_FROM = 2**16  # bytes. From ordinary memory, a larger copy waits for the GPU's earlier work.


def to_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """Send an array to the device without waiting for it. Float64 becomes float32."""
    tensor = torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array)
    if device.type == "cuda" and array.nbytes >= PINNED_FROM:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


class Packing:
    """Moves tokens between ``[tokens, ...]`` and ``[groups, length, ...]``.

    Args:
        places: Each token's place in the flattened rectangle.
        shape: The rectangle's groups and length.
    """

    def __init__(self, places: np.ndarray, shape: tuple[int, ...], device: torch.device) -> None:
        self.places, self.shape, self.device = places, shape, device

    @classmethod
    def of_mask(cls, mask: np.ndarray, device: torch.device) -> "Packing":
        """Pack the places where ``mask``, ``[groups, length]``, is True."""
        return cls(np.flatnonzero(mask), mask.shape, device)

    def regroup(self, owners: np.ndarray) -> "Packing":
        """Lay out the same tokens with one group for each owner. ``owners`` numbers them from 0, ``[groups]``."""
        if np.array_equal(owners, np.arange(len(owners))):
            return self
        groups = owners[self.places // self.shape[1]]
        counts = np.bincount(groups, minlength=owners.max() + 1)
        places = np.empty_like(groups)
        places[np.argsort(groups, kind="stable")] = np.flatnonzero(lengths_to_mask(counts))
        return Packing(places, (len(counts), int(counts.max())), self.device)

    @cached_property
    def _index(self) -> Tensor:
        return to_tensor(self.places, self.device)

    def pack(self, padded: Tensor) -> Tensor:
        """Give the real tokens of ``[groups, length, ...]``."""
        return padded.flatten(0, 1).index_select(0, self._index)

    def pad(self, tokens: Tensor, fill: float = 0.0) -> Tensor:
        """Spread ``[tokens, ...]`` over the rectangle."""
        padded = tokens.new_full((self.shape[0] * self.shape[1], *tokens.shape[1:]), fill)
        return padded.index_copy_(0, self._index, tokens).view(*self.shape, *tokens.shape[1:])

    @cached_property
    def key_bias(self) -> Tensor:
        """What attention adds to its scores to ignore padding, ``[groups, 1, 1, length]``."""
        bias = np.full((self.shape[0], 1, 1, self.shape[1]), -np.inf, np.float32)
        bias.put(self.places, 0)
        return to_tensor(bias, self.device)


class Rectangle(Packing):
    """A packing in which every place holds a token, so that nothing moves."""

    def __init__(self, shape: tuple[int, int], device: torch.device) -> None:
        super().__init__(np.arange(shape[0] * shape[1]), shape, device)

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1)

    def pad(self, tokens: Tensor, fill: float = 0.0) -> Tensor:
        return tokens.unflatten(0, self.shape)


def lengths_to_mask(lengths: np.ndarray) -> np.ndarray:
    """Give True for the first ``lengths[row]`` places of each row, ``[rows, longest]``."""
    return np.arange(lengths.max()) < lengths[:, None]


def join_padded(parts: Sequence[Any], fill: float = 0) -> Any:
    """Join arrays, or tensors, along their first axis, padding the other axes to the largest."""
    first = parts[0]
    if len(parts) == 1:
        return first
    shape = (sum(map(len, parts)), *map(max, zip(*(part.shape[1:] for part in parts), strict=True)))
    if isinstance(first, Tensor):
        pads = [
            [gap for axis in range(first.ndim - 1, 0, -1) for gap in (0, shape[axis] - p.shape[axis])] for p in parts
        ]
        return torch.cat([torch.constant_pad_nd(part, pad, fill) for part, pad in zip(parts, pads, strict=True)])
    joined, start = np.full(shape, fill, first.dtype), 0
    for part in parts:
        joined[slice(start, start + len(part)), *map(slice, part.shape[1:])] = part
        start += len(part)
    return joined
