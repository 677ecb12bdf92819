"""What a policy is, and the simplest one."""

import random
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import msgspec
import numpy as np

from vlnkit.env.actions import STOP, Action
from vlnkit.env.observations import Observation, Observations
from vlnkit.errors import InputError

Policy = Callable[[Observations], Sequence[int | Action] | np.ndarray]


@dataclass(frozen=True)
class RandomPolicy:
    """Makes some random moves, to unvisited neighbours where it can, and then stops and names a random object.

    An episode's walk depends only on the seed and on its key, and not on the batch that it is in.
    """

    seed: int = 0
    moves: int = 5

    @property
    def settings(self) -> dict[str, Any]:
        """What decides its results."""
        return asdict(self)

    def __call__(self, seen: Observations) -> list[Action]:
        return [self._choose(one) for one in seen]

    def _choose(self, one: Observation) -> Action:
        draw = random.Random(f"{self.seed} {one.key} {one.step}")
        if one.step >= self.moves or not one.candidates:
            return Action(STOP, draw.randrange(len(one.objects)) if one.objects else None)
        fresh = [index for index, candidate in enumerate(one.candidates) if not candidate.visited]
        return Action(draw.choice(fresh or range(len(one.candidates))))


def identify(function: Any) -> dict[str, Any]:
    """Give what a resumed run must share with its first part: a function's name, and the ``settings`` it declares."""
    if isinstance(function, partial):
        arguments = {str(place): value for place, value in enumerate(function.args)} | function.keywords
        plain = {name: value for name, value in arguments.items() if isinstance(value, str | int | float)}
        return identify(function.func) | plain
    named = function if hasattr(function, "__qualname__") else type(function)
    name, owner = f"{named.__module__}.{named.__qualname__}", getattr(function, "__self__", function)
    try:
        return {"function": name, **msgspec.to_builtins(getattr(owner, "settings", {}), str_keys=True)}
    except TypeError:
        raise InputError(f"The settings of {name} must be a dict of plain values, so that they can be saved.") from None
