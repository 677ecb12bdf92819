"""Refusing settings that would do nothing, or something else than they say."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, get_args

from vlnkit.errors import InputError


def check_choice(name: str, value: object, choices: Any) -> None:
    """Refuse a value that is not in ``choices``, a ``Literal``."""
    if value not in get_args(choices):
        raise InputError(f"{name} is {value!r}. Choose {' or '.join(get_args(choices))}.")


def check_range(given: Mapping[str, Any], names: Iterable[str], least: float, most: float = math.inf) -> None:
    """Refuse any of some settings that is set to a number out of range."""
    for name in names:
        if given[name] is not None and not least <= given[name] <= most:
            bounds = f"be at least {least}" if most == math.inf else f"lie between {least} and {most}"
            raise InputError(f"{name} is {given[name]}. It must {bounds}.")
