"""Know features and object lists by their contents, house by house, whatever their file is called."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

Fingerprint = dict[str, str]  # a digest for each house, so that adding a house changes nothing about the others


def fingerprint(viewpoints: Iterable[tuple[str, Any]]) -> Fingerprint:
    """Digest ``("<scan>_<viewpoint>", value)`` pairs, in any order. A value is plain data, and may hold arrays."""
    houses = defaultdict(list)
    for key, value in viewpoints:
        packed = msgspec.msgpack.encode((key, value), enc_hook=_plain)
        houses[key.rpartition("_")[0]].append(hashlib.sha256(packed).digest())
    return {house: hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16] for house, digests in houses.items()}


def changed_houses(before: Fingerprint, now: Fingerprint) -> list[str]:
    """List the houses that both have, but with different contents."""
    return sorted(house for house in before.keys() & now.keys() if before[house] != now[house])


def _plain(array: np.ndarray) -> tuple[tuple[int, ...], bytes]:
    # An export converts the units of sizes, which can change the last bit of a float64.
    return array.shape, (array.astype(np.float32) if array.dtype == np.float64 else array).tobytes()
