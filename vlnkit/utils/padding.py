"""Arrays of different sizes, joined into one."""

from collections.abc import Sequence

import numpy as np


def join_padded(parts: Sequence[np.ndarray], fill: float = 0) -> np.ndarray:
    """Join arrays along their first axis, padding the other axes to the largest."""
    if len(parts) == 1:
        return parts[0]
    shape = (sum(map(len, parts)), *map(max, zip(*(part.shape[1:] for part in parts), strict=True)))
    joined, start = np.full(shape, fill, parts[0].dtype), 0
    for part in parts:
        joined[slice(start, start + len(part)), *map(slice, part.shape[1:])] = part
        start += len(part)
    return joined
