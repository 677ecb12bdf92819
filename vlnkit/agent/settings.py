"""Refusing settings that would do nothing, or something else than they say."""

import inspect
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


def refuse_idle(cls: type, given: Mapping[str, Any], idle: Mapping[str, str]) -> None:
    """Refuse settings that differ from the defaults of ``cls``, although they are ``idle`` for the reason given."""
    signatures = [inspect.signature(vars(base)["__init__"]) for base in cls.__mro__ if "__init__" in vars(base)]
    for name, reason in idle.items():
        default = next(each.parameters[name].default for each in signatures if name in each.parameters)
        if given[name] != default:
            raise InputError(f"{name} is {given[name]!r}, but it does nothing {reason}. Set it back to {default!r}.")
