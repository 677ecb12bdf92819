"""What an agent can do at a step."""

from dataclasses import dataclass
from typing import Any

from vlnkit.errors import InputError

STOP = -1


@dataclass(frozen=True, slots=True)
class Action:
    """A choice with more to say. A bare candidate's index, or ``STOP``, is an action too.

    Attributes:
        choice: A candidate's index, ``STOP``, or None for an answer that named no choice. None uses up a step
            without moving, and is counted in ``Trajectory.unanswered``.
        object: With ``STOP``, the index of one of the observation's objects.
        note: The policy's own text for this step, which the report shows.
    """

    choice: int | None
    object: int | None = None
    note: str = ""


def checked(given: Any, candidates: int, objects: int, instr_id: str) -> Action:
    """Give what a policy returned as an ``Action``, if it is legal among that many candidates and objects."""
    action = given if isinstance(given, Action) else Action(given)
    choice, named = _plain(action.choice), _plain(action.object)
    if given is None or not (choice is None or _within(choice, STOP, candidates)):
        raise InputError(
            f"Episode {instr_id} cannot take the action {given!r}. "
            f"Give STOP, or the index of one of its {candidates} candidates, from 0."
        )
    if named is not None and choice != STOP:
        raise InputError(f"Episode {instr_id} names an object as it moves. Only a stop may name one.")
    if named is not None and not _within(named, 0, objects):
        raise InputError(f"Episode {instr_id} names object {named!r}, but it sees {objects}, numbered from 0.")
    if not isinstance(action.note, str):
        raise InputError(f"Episode {instr_id} has a note of type {type(action.note).__name__}. A note must be text.")
    return Action(choice, named, action.note.encode(errors="replace").decode())  # a lone surrogate cannot be saved


def _plain(number: Any) -> Any:
    """Turn NumPy's and torch's scalars into Python's."""
    return number.item() if getattr(number, "ndim", None) == 0 else number


def _within(number: object, least: int, end: int) -> bool:
    return type(number) is int and least <= number < end
