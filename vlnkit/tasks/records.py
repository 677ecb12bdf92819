"""The fields that the tasks' annotation files and trajectory files share."""

import math
import re
import sys
from collections.abc import Sequence
from functools import cache
from itertools import groupby, zip_longest
from typing import Any

import msgspec

from vlnkit.errors import InputError
from vlnkit.world.episode import MOST_STEPS, Decision, Instruction, Trajectory

Id = str | int
Step = list[str | int | float | None]
MOST_CHARACTERS = 100_000  # in an instruction
ANGLE = re.compile(r"-?\d{1,3}(\.\d*)?(e-\d+)?")
_shared = cache(int)  # a token id then takes 8 bytes at each use, not 40


class ItemRecord(msgspec.Struct, kw_only=True):
    """A record of an annotation file: a path with all its instructions, or with one that has its own id.

    A task whose files have more fields adds them in a subclass, which it names as its ``record_type``.
    """

    scan: Id | None = None
    path: list[Id | list[Id]] = []
    heading: float | None = None
    path_id: Id | None = None
    id: Id | None = None
    instructions: list[str | list[str] | dict[str, Any]] | str | None = None
    instr_encodings: list[list[int] | dict[str, list[int]]] | None = None
    instr_id: Id | None = None
    instruction_id: Id | None = None
    instruction: str | None = None
    instr_encoding: list[int] | None = None
    language: str | None = None
    pre_explored: bool = False

    @property
    def is_flat(self) -> bool:
        """Whether it stands for one instruction."""
        single = isinstance(self.instructions, str) or (self.episode_id and len(self.instructions or ()) <= 1)
        return bool(single) or self.instruction is not None or self.instr_encoding is not None

    @property
    def is_pretraining_line(self) -> bool:
        """Whether it is one of DUET's lines, which have token ids and no text, and need not have a heading."""
        return self.instr_encoding is not None and self.instruction is None and not self.instructions

    @property
    def episode_id(self) -> str | None:
        """The id that it gives its one instruction."""
        return first_id(self.instr_id, self.instruction_id)

    def read_name(self, *fields: Id | None) -> str:
        """Give the item's id: the first of ``fields`` that is there, or else the episode's id without its number."""
        episode = self.episode_id
        if episode and not self.is_pretraining_line:
            episode = episode.rpartition("_")[0] or episode
        return required(first_id(*fields, episode), "path_id")

    def read_scan(self) -> str:
        """Give the house."""
        return sys.intern(required(self.scan, "scan"))

    def read_heading(self) -> float:
        """Give the start heading."""
        if self.heading is None and self.is_pretraining_line:
            return 0.0
        if self.heading is None or not math.isfinite(self.heading):
            raise InputError("has no 'heading' in radians.")
        return self.heading

    def read_instructions(self) -> tuple[Instruction, ...]:
        """Give the texts, each with the token ids that the record has for it."""
        listed = [self.instructions] if isinstance(self.instructions, str) else self.instructions or []
        texts = [full_text(parts) for parts in listed] if self.instruction is None else [self.instruction]
        stored = self.instr_encodings or []
        if self.is_flat and (self.instr_encoding is not None or len(stored) > 1):
            stored = [] if self.instr_encoding is None else [self.instr_encoding]
        encodings = [tuple(map(_shared, ids.get("full", ()) if isinstance(ids, dict) else ids)) for ids in stored]
        if texts and encodings and len(texts) != len(encodings):
            raise InputError(f"has {len(texts)} instructions but {len(encodings)} 'instr_encodings'.")
        if texts and (longest := max(map(len, texts))) > MOST_CHARACTERS:
            raise InputError(f"has an instruction of {longest:,} characters. The limit is {MOST_CHARACTERS:,}.")
        own_id = self.episode_id if self.is_flat else None
        pairs = [*zip_longest(texts, encodings)] or [(None, None)] * bool(own_id)  # an id promises an episode
        return tuple(Instruction(text, ids, own_id) for text, ids in pairs)


class WalkExtras(msgspec.Struct, kw_only=True):
    """What vlnkit may add to a walk, named as in ``Trajectory``. The leaderboards' evaluators do not read it."""

    pre_explored: bool = False
    decisions: list[Decision] = []
    notes: Any = None  # other programs use this name too, for anything
    unanswered: int = 0

    def to_trajectory(self, instr_id: str, steps: Sequence[Any], **choice: Any) -> Trajectory:
        """Make the trajectory of some steps, with these extras."""
        extras = {name: getattr(self, name) for name in WalkExtras.__struct_fields__}
        extras["notes"] = [*map(str, self.notes)] if isinstance(self.notes, list) else []
        return Trajectory(instr_id, read_viewpoints(steps), **choice, **extras)


class WalkRecord(WalkExtras, kw_only=True):
    """A record of a trajectory file, under the names that the leaderboards and other programs use."""

    instr_id: Id | None = None
    inst_idx: Id | None = None
    instruction_id: Id | None = None
    trajectory: list[Id | Step] | None = None
    pred_path: Any = None
    path: Any = None
    scan: Any = None
    official_object: Id | None = msgspec.field(name="predObjId", default=None)
    pred_objid: Id | None = None

    @property
    def episode_id(self) -> str | None:
        """The episode that it answers."""
        return first_id(self.instr_id, self.inst_idx, self.instruction_id)

    @property
    def steps(self) -> Any:
        """The walk. Beside a ``scan``, a ``path`` is an annotation's, which would score 100."""
        if self.trajectory is not None:
            return self.trajectory
        try:
            return msgspec.convert(self.pred_path or (None if self.scan else self.path), list[Id | Step])
        except msgspec.ValidationError:
            return None


def extras_of(trajectory: Trajectory) -> dict[str, Any]:
    """Give the fields of ``WalkExtras`` that a trajectory has anything in."""
    return {name: value for name in WalkExtras.__struct_fields__ if (value := getattr(trajectory, name))}


def full_text(parts: str | list[str] | dict[str, Any]) -> str:
    """Give an instruction's text. One that comes in five parts has it as the fifth."""
    if isinstance(parts, dict):
        return str(parts.get("full") or "")
    return parts if isinstance(parts, str) else "".join(parts[:5][-1:])


def read_path(steps: object, field: str = "path") -> tuple[str, ...]:
    """Give a list of viewpoints as a path."""
    if not steps:
        raise InputError(f"has no '{field}'.")
    if not isinstance(steps, list) or list in map(type, steps):
        raise InputError(f"has a '{field}' that is not a list of viewpoints.")
    if len(steps) > MOST_STEPS:
        raise InputError(f"has a path of {len(steps):,} viewpoints. The limit is {MOST_STEPS:,}.")
    return names(steps)


def read_viewpoints(steps: Sequence[Any]) -> list[str]:
    """Flatten ids, ``[viewpoint, heading, elevation]`` poses and lists of ids, and merge turns on the spot."""
    lists = [step if isinstance(step, list) else [step] for step in steps if step != []]
    if lists and _is_pose(lists[0]) and len(set(map(len, lists))) == 1:
        lists = [step[:1] for step in lists]
    found = (str(part) for step in lists for part in step if isinstance(part, str) or type(part) is type(step[0]))
    return [viewpoint for viewpoint, _ in groupby(found)]


def _is_pose(step: Step) -> bool:
    """Tell a pose, even with a number for its id or with its angles in quotes, from a list of ids."""
    if all(isinstance(part, str) and part.isdecimal() for part in step):
        return False
    return all(not isinstance(angle, str) or ANGLE.fullmatch(angle) for angle in step[1:])


def names(viewpoints: Sequence[Id]) -> tuple[str, ...]:
    """Give viewpoints as text that all items share."""
    return tuple(map(sys.intern, map(str, viewpoints)))


def first_id(*values: Id | None) -> str | None:
    """Give the first id that is there, as text."""
    for value in values:
        if value is not None:
            return str(value)
    return None


def required(value: Id | None, field: str) -> str:
    """Give a field as text, or say that the record lacks it."""
    if value is None:
        raise InputError(f"has no '{field}'.")
    return str(value)


def number_or_text(name: str | None) -> Id | None:
    """Give an id as the benchmarks' own files do: as a number, where that loses nothing."""
    return int(name) if name is not None and name.isdecimal() and str(int(name)) == name else name
