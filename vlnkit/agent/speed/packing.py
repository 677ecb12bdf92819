"""Tokens without padding: matrix products run on real tokens alone, and only attention sees rectangles."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from vlnkit.utils.precision import rounded_count

Size = TypeVar("Size", int, np.ndarray)
PINNED_FROM = 2**16  # bytes. From ordinary memory, a larger copy waits for the GPU's earlier work.
LANES = 16  # a CPU's softmax is quickest on rows of whole vectors
HIDDEN = -3e4  # hides padding from attention, also in fp16. Minus infinity would give NaN in rows without tokens.


def to_tensor(array: np.ndarray, device: torch.device) -> Tensor:
    """Send an array to the device. Float64 becomes float32."""
    tensor = torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array)
    if device.type == "cuda" and array.nbytes >= PINNED_FROM:
        tensor = tensor.pin_memory()
    return _send(tensor, device)


def stack_on(arrays: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Stack equal arrays and send them to the device, with one copy on the host."""
    dtype = getattr(torch, arrays[0].dtype.name)
    stacked = torch.empty(len(arrays), *arrays[0].shape, dtype=dtype, pin_memory=device.type == "cuda")
    np.stack(arrays, out=stacked.numpy())
    return _send(stacked, device)


def _send(tensor: Tensor, device: torch.device) -> Tensor:
    # Only CUDA keeps a temporary tensor's memory until the copy is done. Apple's MPS would read it after it is freed.
    return tensor.to(device, non_blocking=device.type == "cuda")


def with_rounded_count(rows: Tensor) -> Tensor:
    """Add a few rows of zeros to ``[rows, width]``, so that a product with it has one of a few sizes."""
    if torch.compiler.is_compiling():
        return rows
    return torch.constant_pad_nd(rows, (0, 0, 0, rounded_count(len(rows)) - len(rows)))


def whole_lanes(lengths: Size) -> Size:
    """Round lengths up to a multiple of ``LANES``."""
    return -(-lengths // LANES) * LANES


class Bucket(NamedTuple):
    """Groups that attention takes together, and how many keys they read. None is all, in both."""

    rows: Tensor | None = None
    keys: int | None = None

    def select(self, padded: Tensor, axes: int = 1) -> Tensor:
        """Give its groups of ``[groups, ...]``, with the next ``axes`` axes cut or padded to its keys."""
        if self.rows is None or self.keys is None:
            return padded
        part = padded[:, *[slice(self.keys)] * axes].index_select(0, self.rows)
        gaps = [0, 0] * (part.ndim - 1 - axes) + [0, self.keys - part.shape[1]] * axes
        return torch.constant_pad_nd(part, gaps) if any(gaps) else part


class Packing:
    """Moves tokens between ``[tokens, ...]`` and ``[groups, length, ...]``.

    Args:
        places: Each token's place in the flattened rectangle.
        shape: The rectangle's groups and length.
        reads: The packing whose groups these attend to, if not to their own.

    Attributes:
        regrouped: Whether the tokens belong to another packing, whose rectangle has another shape.
    """

    regrouped = False

    def __init__(
        self, places: np.ndarray, shape: tuple[int, ...], device: torch.device, reads: "Packing | None" = None
    ) -> None:
        self.places, self.shape, self.device, self.reads = places, shape, device, reads

    @classmethod
    def of_mask(cls, mask: np.ndarray, device: torch.device) -> "Packing":
        """Pack the places where ``mask``, ``[groups, length]``, is True."""
        return cls(mask.ravel().nonzero()[0], mask.shape, device)

    def regroup(self, owners: np.ndarray, reads: "Packing") -> "Packing":
        """Lay out the same tokens by the group of ``reads`` that each group attends to, ``[groups]``."""
        if np.array_equal(owners, np.arange(len(owners))):
            return Packing(self.places, self.shape, self.device, reads)
        groups = owners[self.places // self.shape[1]]
        counts = np.bincount(groups, minlength=owners.max() + 1)
        places = np.empty_like(groups)
        places[np.argsort(groups, kind="stable")] = np.flatnonzero(lengths_to_mask(counts))
        packing = Packing(places, (len(counts), int(counts.max())), self.device, reads)
        packing.regrouped = True
        return packing

    @property
    def length(self) -> int:
        """The rectangle's length."""
        return self.shape[1]

    def pack(self, padded: Tensor) -> Tensor:
        """Give the real tokens of ``[groups, length, ...]``."""
        return padded.flatten(0, 1).index_select(0, self._index)

    def pad(self, tokens: Tensor, fill: float = 0.0) -> Tensor:
        """Spread ``[tokens, ...]`` over the rectangle, with ``fill`` between them."""
        padded = tokens.new_full((self.shape[0] * self.shape[1], *tokens.shape[1:]), fill)
        return padded.index_copy_(0, self._index, tokens).view(*self.shape, *tokens.shape[1:])

    def spread(self, tokens: Tensor) -> Tensor:
        """The same for attention, which does not care what lies between the tokens."""
        return self.pad(tokens)

    @property
    def buckets(self) -> list[Bucket]:
        """The rectangles on which attention runs."""
        return [Bucket()]

    def split(self, tokens: Tensor) -> list[Tensor]:
        """Spread ``[tokens, ...]`` over each bucket."""
        return [self.spread(tokens)]

    def join(self, parts: Sequence[Tensor], kept: "Packing | None" = None) -> Tensor:
        """Undo ``split``, for all tokens or for the ``kept`` ones."""
        return (kept or self).pack(parts[0])

    def keep(self, tokens: Tensor, kept: "Packing") -> Tensor:
        """Give those of ``[tokens, ...]`` that ``kept`` has too."""
        return kept.pack(self.spread(tokens))

    def biases_for(self, keys: "Packing") -> list[Tensor]:
        """Give what hides the padding of ``keys`` in each bucket."""
        return [keys.key_bias]

    @cached_property
    def mask(self) -> np.ndarray:
        """True where the tokens are, ``[groups, length]``."""
        mask = np.zeros(self.shape, bool)
        mask.put(self.places, True)
        return mask

    @cached_property
    def key_bias(self) -> Tensor:
        """What attention adds to its scores to ignore padding, ``[groups, 1, 1, length]``."""
        return to_tensor(np.where(self.mask, 0, -np.inf)[:, None, None], self.device)

    @property
    def key_biases(self) -> list[Tensor]:
        """The same for each bucket."""
        return [self.key_bias]

    @cached_property
    def lengths(self) -> np.ndarray:
        """Where each group's last token ends, ``[groups]``."""
        return (self.mask * np.arange(1, self.shape[1] + 1)).max(axis=1, initial=1)

    @cached_property
    def sources(self) -> np.ndarray:
        """The token at each place, and any token where there is none, ``[groups, length]``."""
        sources = np.arange(self.mask.size) % max(1, len(self.places))
        sources[self.places] = np.arange(len(self.places))
        return sources.reshape(self.shape)

    @cached_property
    def _index(self) -> Tensor:
        return to_tensor(self.places, self.device)


class Rectangle(Packing):
    """Keeps the padding among the tokens, so that no shape depends on ``mask``, a tensor ``[groups, length]``."""

    def __init__(self, mask: Tensor) -> None:
        self._mask = mask

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1)

    def pad(self, tokens: Tensor, fill: float = 0.0) -> Tensor:
        return _filled(self.spread(tokens), self._mask, fill)

    def spread(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(0, self._mask.shape)

    @property
    def key_bias(self) -> Tensor:
        return (~self._mask * HIDDEN)[:, None, None]

    @property
    def length(self) -> int:
        return self._mask.shape[1]


class RoundedPacking(Rectangle):
    """Packs up to an eighth more tokens, which nothing reads. Its sizes recur, and so do its kernels.

    Like ``Rectangle`` it holds only tensors, so a network that is given either can be compiled.
    """

    def __init__(self, packing: Packing) -> None:
        super().__init__(to_tensor(packing.mask, packing.device))
        self._rows = to_tensor(np.resize(packing.places, rounded_count(len(packing.places))), packing.device)
        self._sources, self._key_bias = to_tensor(packing.sources.ravel(), packing.device), packing.key_bias

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._rows)

    def spread(self, tokens: Tensor) -> Tensor:
        return super().spread(tokens.index_select(0, self._sources))

    @property
    def key_bias(self) -> Tensor:
        return self._key_bias


def _filled(padded: Tensor, mask: Tensor, fill: float) -> Tensor:
    return padded.where(mask.view(*mask.shape, *[1] * (padded.ndim - 2)), fill)


def lengths_to_mask(lengths: np.ndarray) -> np.ndarray:
    """Give True for the first ``lengths[row]`` places of each row, ``[rows, longest]``."""
    return np.arange(lengths.max()) < lengths[:, None]


def join_tensors(parts: Sequence[Tensor], fill: float = 0) -> Tensor:
    """Join tensors along their first axis, padding the other axes to the largest."""
    if len(parts) == 1:
        return parts[0]
    shape = [max(sizes) for sizes in zip(*(part.shape for part in parts), strict=True)]
    axes = range(len(shape) - 1, 0, -1)
    pads = [[gap for axis in axes for gap in (0, shape[axis] - part.shape[axis])] for part in parts]
    return torch.cat([torch.constant_pad_nd(part, pad, fill) for part, pad in zip(parts, pads, strict=True)])
