"""Packing for a CPU, which pays for all padding: groups of similar length share a rectangle of their own."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from vlnkit.agent.speed.packing import Bucket, Packing
from vlnkit.utils.precision import rounded_count

PLACES_IN_A_BUCKET, MOST_BUCKETS = 1000, 6  # smaller or more buckets cost more in calls than they save


class BucketedPacking(Packing):
    """Gives attention a few tight rectangles.

    Args:
        rounded: Pack a few more tokens, which nothing reads. In bf16, each new size of product is compiled first.
    """

    def __init__(self, packing: Packing, rounded: bool) -> None:
        super().__init__(packing.places, packing.shape, packing.device)
        self._packed = np.resize(self.places, rounded_count(len(self.places))) if rounded else self.places

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, torch.from_numpy(self._packed))

    def pad(self, tokens: Tensor, fill: float = 0.0) -> Tensor:
        return super().pad(tokens[: len(self.places)], fill)

    @cached_property
    def buckets(self) -> list[Bucket]:
        count = min(MOST_BUCKETS, self.mask.size // PLACES_IN_A_BUCKET)
        if count < 2:
            return super().buckets
        kinds = -(-self.lengths * count // self.lengths.max())
        groups = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]
        return [Bucket(rows, self.longest(rows)) for rows in groups]

    def split(self, tokens: Tensor) -> list[Tensor]:
        shapes = [sources.shape for sources in self._sources]
        rows = torch.from_numpy(np.concatenate(self._sources, axis=None))
        parts = tokens.index_select(0, rows).split([groups * length for groups, length in shapes])
        return [part.unflatten(0, shape) for part, shape in zip(parts, shapes, strict=True)]

    def join(self, parts: Sequence[Tensor], kept: Packing | None = None) -> Tensor:
        rows = self._joined_rows[self._wanted(kept)]
        return torch.cat([part.flatten(0, 1) for part in parts]).index_select(0, torch.from_numpy(rows))

    def keep(self, tokens: Tensor, kept: Packing) -> Tensor:
        return tokens.index_select(0, torch.from_numpy(self.sources.ravel()[self._wanted(kept)]))

    def _wanted(self, kept: Packing | None) -> np.ndarray:
        assert kept is None or isinstance(kept, BucketedPacking)
        return (kept or self)._packed

    @cached_property
    def _sources(self) -> list[np.ndarray]:
        return [self.sources[rows, :length] for rows, length in self.buckets]

    @cached_property
    def _joined_rows(self) -> np.ndarray:
        """Give each place's row among all the buckets' places."""
        places = np.arange(self.mask.size).reshape(self.shape)
        order = np.concatenate([places[rows, :length].ravel() for rows, length in self.buckets])
        joined = np.zeros(self.mask.size, int)
        joined[order] = np.arange(len(order))
        return joined
