"""What agents see where they stand. These classes hold copies, and refer to no house, episode or environment.

Angles are in radians. A turn is measured from the agent's heading, to the right, and a slope from level, upwards.
In shapes, B counts agents, C candidates, O objects and F features. Padding is False, zero or empty.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vlnkit.env.captions import Captions, caption_towards
from vlnkit.errors import InputError

Camera = Callable[[], np.ndarray]
SIDES = {"Ahead": 0.0, "To the right": math.pi / 2, "Behind": math.pi, "To the left": -math.pi / 2}
LEAST_TURN = LEAST_SLOPE = 15  # degrees, below which the text says nothing of them


class Candidate(NamedTuple):
    """A neighbour: its direction, its distance in metres, and the index and caption of the view that shows it."""

    viewpoint: str
    turn: float
    slope: float
    distance: float
    visited: bool
    view: int
    caption: str | None

    def describe(self) -> str:
        """Say where it is and what is there."""
        climb = "" if abs(math.degrees(self.slope)) < LEAST_SLOPE else ", up" if self.slope > 0 else ", down"
        place = f"{_side(self.turn)}, {self.distance:.1f} m{climb}{', visited' if self.visited else ''}"
        return f"{place}: {self.caption}" if self.caption else place


class SeenObject(NamedTuple):
    """An object that a stop may name: its direction, its size as shares of a view's, and that view's caption."""

    turn: float
    slope: float
    height: float
    width: float
    caption: str | None

    def describe(self) -> str:
        """Say where it is and what is around it."""
        place = f"{_side(self.turn)}, slope {round(math.degrees(self.slope))} degrees"
        place += f", {self.height * self.width:.0%} of the view"
        return f"{place}: {self.caption}" if self.caption else place


class CandidateArrays(NamedTuple):
    """All agents' candidates, each field ``[B, C]``. ``mask`` is True for the real ones."""

    mask: np.ndarray
    viewpoint: np.ndarray
    turn: np.ndarray
    slope: np.ndarray
    distance: np.ndarray
    visited: np.ndarray
    view: np.ndarray


class ObjectArrays(NamedTuple):
    """All agents' objects, each field ``[B, O]`` but ``features``, which is ``[B, O, F]``."""

    mask: np.ndarray
    turn: np.ndarray
    slope: np.ndarray
    height: np.ndarray
    width: np.ndarray
    features: np.ndarray


@dataclass(eq=False, repr=False)
class Observations(Sequence["Observation"]):
    """What the agents that are still walking see, as arrays. ``seen[i]`` is one agent's ``Observation``.

    Attributes:
        step: How many actions each has taken.
        rows: Each agent's place among the episodes that were reset together, ``[B]``.
        keys: A number for each episode, which stays the same in a run and means nothing, ``[B]``.
        instructions: Their text, ``[B]``.
        viewpoints: The ids of where they stand, ``[B]``.
        headings: The way that they face, clockwise from the house's +y, ``[B]``.
        candidates: Their neighbours.
        objects: What a stop may name. None on a task without objects.
        view_features: ``[B, 36, F]``, in the store's number type. None without features.
    """

    step: int
    rows: np.ndarray
    keys: np.ndarray
    instructions: np.ndarray
    viewpoints: np.ndarray
    headings: np.ndarray
    candidates: CandidateArrays
    objects: ObjectArrays | None
    view_features: np.ndarray | None
    _captions: Sequence[Captions | None]
    _cameras: Sequence[Camera] | None

    def __len__(self) -> int:
        return len(self.rows)

    def __repr__(self) -> str:
        return f"Observations({len(self)} agents at step {self.step})"

    def __iter__(self) -> Iterator["Observation"]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, row: int) -> "Observation":  # type: ignore[override]
        heading, captions = self.headings.item(row), self._captions[row]

        def caption(turn: float, slope: float) -> str | None:
            return caption_towards(captions, heading + turn, slope) if captions else None

        candidates = [Candidate(*one, caption(*one[1:3])) for one in _real(self.candidates, row)]  # type: ignore[call-arg]
        shown = _real(self.objects[:-1], row) if self.objects else ()
        return Observation(
            self.keys.item(row),
            self.step,
            self.instructions[row],
            self.viewpoints[row],
            heading,
            candidates,
            [SeenObject(*one, caption(*one[:2])) for one in shown],  # type: ignore[call-arg]
            None if self.view_features is None else self.view_features[row],
            captions,
            self._cameras[row] if self._cameras else None,
        )

    @property
    def candidate_features(self) -> np.ndarray:
        """The features of the view that shows each candidate, ``[B, C, F]``."""
        if self.view_features is None:
            raise InputError("These observations have no features. Give the environment view_features.")
        features = self.view_features[np.arange(len(self))[:, None], self.candidates.view]
        features[~self.candidates.mask] = 0
        return features


@dataclass(eq=False)
class Observation:
    """What one agent sees. The fields are those of ``Observations``, for one row and without padding."""

    key: int
    step: int
    instruction: str
    viewpoint: str
    heading: float
    candidates: list[Candidate]
    objects: list[SeenObject]
    view_features: np.ndarray | None = field(repr=False)
    _captions: Captions | None = field(repr=False)
    _camera: Camera | None = field(repr=False)

    def caption(self, turn: float = 0.0, slope: float = 0.0) -> str | None:
        """Give the caption of the view in a direction. None without captions."""
        return caption_towards(self._captions, self.heading + turn, slope) if self._captions else None

    @cached_property
    def pictures(self) -> np.ndarray:
        """The 36 views as uint8 RGB, ``[36, height, width, 3]``. They are cut, with torch, when first asked for."""
        if self._camera is None:
            raise InputError("This observation has no pictures. Give the environment a folder of pictures.")
        return self._camera()

    def describe(self) -> str:
        """Give the instruction, the surroundings and the numbered choices as text."""
        parts = [f"Instruction: {' '.join(self.instruction.split())}", self.describe_surroundings()]
        return "\n".join([*filter(None, parts), "Choices:", self.describe_choices()])

    def describe_surroundings(self) -> str:
        """Give a line for each side. It is empty without captions."""
        return "\n".join(f"{side}: {self.caption(turn)}" for side, turn in SIDES.items() if self._captions)

    def describe_choices(self) -> str:
        """Give a line for each legal action. A candidate's number is its index, and so is an object's."""
        lines = [f"[{index}] {candidate.describe()}" for index, candidate in enumerate(self.candidates)]
        lines.append("[stop] end the walk here")
        lines += [
            f"[stop {index}] end here and pick the object {one.describe()}" for index, one in enumerate(self.objects)
        ]
        return "\n".join(lines)


def _real(tables: Sequence[np.ndarray], row: int) -> Iterator[tuple]:
    """Give the entries of one row, without the padding and without the mask, which is the first table."""
    return (entry[1:] for entry in zip(*(table[row].tolist() for table in tables), strict=True) if entry[0])


def _side(turn: float) -> str:
    degrees = round(abs(math.degrees(turn)))
    return "ahead" if degrees < LEAST_TURN else f"{degrees} degrees {'right' if turn > 0 else 'left'}"
