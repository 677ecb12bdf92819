"""Tokens without padding: matrix products run on real tokens alone, and only attention sees rectangles."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor


def to_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """Send an array to the device without waiting for it. Float64 becomes float32."""
    return torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array).to(
        device, non_blocking=True
    )


class Packing:
    """Moves tokens between ``[tokens, ...]`` and ``[groups, length, ...]``.

    Args:
        places: Each token's place in the flattened rectangle.
        shape: The rectangle's groups and length.
    """

    def __init__(self, places: np.ndarray, shape: tuple[int, ...], device: torch.device) -> None:
        self.places, self.shape, self.device = places, shape, device
        self._index = to_tensor(places, device)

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

    def pack(self, padded: Tensor) -> Tensor:
        """Give the real tokens of ``[groups, length, ...]``."""
        return padded.flatten(0, 1).index_select(0, self._index)

    def pad(self, tokens: Tensor, fill: float = 0.0) -> Tensor:
        """Spread ``[tokens, ...]`` over the rectangle."""
        padded = tokens.new_full((self.shape[0] * self.shape[1], *tokens.shape[1:]), fill)
        return padded.index_copy_(0, self._index, tokens).unflatten(0, self.shape)

    @cached_property
    def key_bias(self) -> Tensor:
        """What attention adds to its scores to ignore padding, ``[groups, 1, 1, length]``."""
        return self.pad(torch.zeros(len(self.places), device=self.device), -torch.inf)[:, None, None]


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
