"""A network's inputs as the host lays them out, and their ways to the device: as they are, or into fixed buffers."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vlnkit.agent.speed.buckets import BucketedPacking
from vlnkit.agent.speed.compiling import is_compiled
from vlnkit.agent.speed.packing import Packing, Rectangle, RoundedPacking, to_tensor

LEAST_ROWS, LEAST_LENGTH = 8, 64
ALIGNMENT = 256  # bytes, which is enough for every kernel


class Ragged(NamedTuple):
    """Values whose first ``axes`` axes vary in size from call to call. Further zeros along them change nothing."""

    values: np.ndarray | Tensor
    axes: int = 2


Layout = dict[str, Ragged | Packing]
Inputs = dict[str, Any]  # the same on the device: a tensor for each Ragged, and a Packing for each Packing


def send(layout: Layout, device: torch.device) -> Inputs:
    """Put a layout on the device."""
    inputs: Inputs = {}
    for name, entry in layout.items():
        if isinstance(entry, Packing):
            inputs[name] = fit_to_device(entry)
        else:
            inputs[name] = entry.values if isinstance(entry.values, Tensor) else to_tensor(entry.values, device)
    return inputs


def fit_to_device(packing: Packing) -> Packing:
    """Give the same packing in the form that is fastest on its device. It may pack more tokens."""
    if is_compiled() or packing.device.type == "cuda":
        return RoundedPacking(packing)
    return BucketedPacking(packing, torch.is_autocast_enabled("cpu")) if packing.device.type == "cpu" else packing


def padded_shape(entry: Ragged | Packing) -> tuple[int, ...]:
    """Give an entry's shape with its ragged axes rounded up to powers of two."""
    shape, axes = (entry.shape, 2) if isinstance(entry, Packing) else (entry.values.shape, entry.axes)
    least = [LEAST_ROWS] + [LEAST_LENGTH] * (axes - 1)
    return (*(max(low, 1 << (size - 1).bit_length()) for low, size in zip(least, shape, strict=False)), *shape[axes:])


def buffer_kinds(layouts: Sequence[Layout]) -> tuple[Any, ...]:
    """Give what layouts must have in common to fit the same ``Buffers``."""
    return tuple((name, padded_shape(entry), _values(entry).dtype) for each in layouts for name, entry in each.items())


class Buffers:
    """Padded tensors at fixed addresses, which take any layouts of one kind. All arrays arrive in one copy."""

    def __init__(self, layouts: Sequence[Layout], device: torch.device) -> None:
        entries = [(_values(entry), padded_shape(entry)) for layout in layouts for entry in layout.values()]
        sizes = [0 if isinstance(values, Tensor) else np.prod(shape) * values.itemsize for values, shape in entries]
        starts = [0, *accumulate(-(-int(size) // ALIGNMENT) * ALIGNMENT for size in sizes)]
        self._staged = np.zeros(starts[-1], np.uint8)
        self._arrived = torch.zeros(starts[-1], dtype=torch.uint8, device=device)
        self._targets: list[Any] = []  # for each entry: where to write it
        tensors = []
        for (values, shape), start, size in zip(entries, starts, sizes, strict=False):
            if isinstance(values, Tensor):
                self._targets.append(values.new_zeros(shape))
                tensors.append(self._targets[-1])
            else:
                self._targets.append(self._staged[start : start + size].view(values.dtype).reshape(shape))
                dtype = torch.from_numpy(self._targets[-1]).dtype
                tensors.append(self._arrived[start : start + size].view(dtype).view(shape))
        remaining = iter(tensors)
        self._inputs = [{name: (next(remaining), isinstance(each[name], Packing)) for name in each} for each in layouts]

    def inputs(self) -> list[Inputs]:
        """Give the buffers as a network reads them."""
        return [
            {name: Rectangle(tensor) if is_packing else tensor for name, (tensor, is_packing) in each.items()}
            for each in self._inputs
        ]

    def fill(self, layouts: Sequence[Layout]) -> None:
        """Copy layouts in, with zeros around them."""
        self._staged[:] = 0
        entries = (_values(entry) for layout in layouts for entry in layout.values())
        for values, target in zip(entries, self._targets, strict=True):
            if isinstance(values, Tensor):
                target.zero_().as_strided(values.shape, target.stride()).copy_(values)
            else:
                target[*map(slice, values.shape)] = values
        self._arrived.copy_(to_tensor(self._staged, self._arrived.device))


def _values(entry: Ragged | Packing) -> np.ndarray | Tensor:
    return entry.mask if isinstance(entry, Packing) else entry.values
