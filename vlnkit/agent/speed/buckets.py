"""Packing for a CPU, which pays for all padding: attention runs on a few tight rectangles."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from vlnkit.agent.speed.packing import Bucket, Packing, whole_lanes
from vlnkit.utils.precision import rounded_count

LEAST_PLACES = 512  # a smaller bucket costs more in calls than it saves
SIZES_IN_AN_OCTAVE = 4
TILE = 32
PLACES_IN_A_BUCKET, MOST_BUCKETS = 1000, 6  # where sizes are exact


class BucketedPacking(Packing):
    """Groups of similar length share a rectangle.

    Args:
        rounded: Keep to a few sizes, with tokens and groups that nothing reads. In bf16, each new size of product is
            compiled first. Tokens that read another packing are then cut into tiles.
    """

    def __init__(self, packing: Packing, rounded: bool) -> None:
        super().__init__(packing.places, packing.shape, packing.device, packing.reads)
        self._rounded = rounded
        self._packed = np.resize(self.places, rounded_count(len(self.places))) if rounded else self.places

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, torch.from_numpy(self._packed))

    def pad(self, tokens: Tensor, fill: float = 0.0) -> Tensor:
        return super().pad(tokens[: len(self.places)], fill)

    @cached_property
    def buckets(self) -> list[Bucket]:
        return [Bucket(torch.from_numpy(rows), keys) for rows, keys, _ in self._rectangles]

    @cached_property
    def key_biases(self) -> list[Tensor]:
        keys, width = self.reads or self, max(length for _, length, _ in self._rectangles)
        bias = np.full((keys.shape[0], 1, 1, max(width, keys.shape[1])), -np.inf, np.float32)
        bias[:, 0, 0, : keys.shape[1]][keys.mask] = 0
        return [torch.from_numpy(bias[rows, ..., :length]) for rows, length, _ in self._rectangles]

    def biases_for(self, keys: Packing) -> list[Tensor]:
        return self.key_biases

    def split(self, tokens: Tensor) -> list[Tensor]:
        shapes = [places.shape for *_, places in self._rectangles]
        parts = tokens.index_select(0, self._split_rows).split([groups * length for groups, length in shapes])
        return [part.unflatten(0, shape) for part, shape in zip(parts, shapes, strict=True)]

    def join(self, parts: Sequence[Tensor], kept: Packing | None = None) -> Tensor:
        rows = self._joined_rows[self._wanted(kept)]
        joined = torch.cat([part.flatten(0, 1) for part in parts]) if len(parts) > 1 else parts[0].flatten(0, 1)
        return joined.index_select(0, torch.from_numpy(rows))

    def keep(self, tokens: Tensor, kept: Packing) -> Tensor:
        return tokens.index_select(0, torch.from_numpy(self.sources.ravel()[self._wanted(kept)]))

    def _wanted(self, kept: Packing | None) -> np.ndarray:
        assert kept is None or isinstance(kept, BucketedPacking)
        return (kept or self)._packed

    @cached_property
    def _rectangles(self) -> list[tuple[np.ndarray, int, np.ndarray]]:
        """For each bucket: its rows' groups, their keys' length, and their places, which are -1 past a group's end."""
        return self._rounded_rectangles() if self._rounded else self._exact_rectangles()

    def _exact_rectangles(self) -> list[tuple[np.ndarray, int, np.ndarray]]:
        count, keys = min(MOST_BUCKETS, self.mask.size // PLACES_IN_A_BUCKET), self.reads or self
        places = np.arange(self.mask.size).reshape(self.shape)
        if count < 2:
            return [(np.arange(self.shape[0]), keys.shape[1], places)]
        kinds = -(-self.lengths * count // self.lengths.max())
        groups = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
        return [(rows, int(keys.lengths[rows].max()), places[rows, : self.lengths[rows].max()]) for rows in groups]

    def _rounded_rectangles(self) -> list[tuple[np.ndarray, int, np.ndarray]]:
        groups, starts = np.arange(self.shape[0]), np.zeros(self.shape[0], int)
        if self.reads:
            groups, tiles = np.nonzero(np.arange(0, self.shape[1], TILE) < self.lengths[:, None])
            starts = tiles * TILE
        keys = whole_lanes((self.reads or self).lengths[groups])
        rectangles, waiting = [], np.zeros(len(groups), bool)
        for length in (lengths := np.unique(keys).tolist()):
            waiting |= keys == length
            width = TILE if self.reads else length
            if length == lengths[-1] or waiting.sum() * width >= LEAST_PLACES:
                rows = np.resize(np.flatnonzero(waiting), _few_sizes(int(waiting.sum())))
                columns = starts[rows, None] + np.arange(width)
                places = np.where(columns < self.shape[1], groups[rows, None] * self.shape[1] + columns, -1)
                rectangles.append((groups[rows], length, places))
                waiting[:] = False
        return rectangles

    @cached_property
    def _places_in_turn(self) -> np.ndarray:
        return np.concatenate([places for *_, places in self._rectangles], axis=None)

    @cached_property
    def _split_rows(self) -> Tensor:
        return torch.from_numpy(self.sources.ravel()[self._places_in_turn])

    @cached_property
    def _joined_rows(self) -> np.ndarray:
        """Give each place's row among all the buckets' places."""
        joined = np.zeros(self.mask.size + 1, int)
        joined[self._places_in_turn] = np.arange(len(self._places_in_turn))
        return joined


def _few_sizes(count: int) -> int:
    unit = max(1, (1 << count.bit_length()) // (2 * SIZES_IN_AN_OCTAVE))
    return -(-count // unit) * unit
