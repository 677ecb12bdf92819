"""Settings that nest dicts, lists and tuples."""

from collections.abc import Callable
from typing import Any


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to each value inside. Tuples become lists, as they do in a file."""
    if isinstance(value, dict):
        return {key: map_leaves(function, each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [map_leaves(function, each) for each in value]
    return function(value)
