"""Annotation items, the episodes made from them, and what an agent did in one."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from html import escape

from vlnkit.errors import InputError
from vlnkit.utils.garbage_collection import in_bulk
from vlnkit.world.house import House
from vlnkit.world.target import Direction, Target

MOST_STEPS = 10_000
ARROW = " \N{RIGHTWARDS ARROW} "


@dataclass(frozen=True, slots=True)
class Instruction:
    """Raw text, uncased BERT token ids, or both, as the annotation file has them.

    Attributes:
        id: Its episode's id, where the file gives one.
    """

    text: str | None = None
    token_ids: tuple[int, ...] | None = None
    id: str | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Item:
    """One annotated path with all its instructions. In a test split ``path`` is the start alone.

    Attributes:
        task: The name of a registered task.
        pre_explored: Generated in a house outside the training split. Training on it marks that house's scores.
        language: A tag such as ``en-US``, where the file gives one.
        dialogue: The role and the message of each turn, if the instruction is a dialogue.
        goals: The viewpoints of a goal region, which the path need not reach.
    """

    task: str
    id: str
    scan: str
    path: tuple[str, ...]
    heading: float
    instructions: tuple[Instruction, ...] = ()
    target: Target | None = None
    pre_explored: bool = False
    language: str | None = None
    dialogue: tuple[tuple[str, str], ...] = ()
    goals: tuple[str, ...] = ()

    @property
    def route(self) -> tuple[str, tuple[str, ...]]:
        """The house and the path. Episodes that share them succeed or fail together, so a bootstrap keeps them so."""
        return self.scan, self.path

    @property
    def has_answer(self) -> bool:
        """False where the benchmark withholds the goal."""
        return len(self.path) > 1 or self.target is not None or bool(self.goals)

    @property
    def can_be_followed(self) -> bool:
        """False if there is no instruction, or one of them is empty."""
        return bool(self.instructions) and all(one.token_ids or (one.text or "").strip() for one in self.instructions)

    @property
    def path_id(self) -> str:
        """The id without its target's part."""
        return self.id.split("_")[0] if self.target and self.target.id else self.id

    @property
    def references(self) -> list[str]:
        """The text of every instruction."""
        return [instruction.text for instruction in self.instructions if instruction.text is not None]

    def _repr_html_(self) -> str:
        said = {f"Instruction {number}": one.text for number, one in enumerate(self.instructions)}
        return _html_table(f"{self.task.upper()} item {self.id}", said | _facts(self))


@dataclass(frozen=True, slots=True)
class Episode:
    """One instruction of an item. When the speaker is evaluated, the item itself, with no instruction.

    Attributes:
        mirrored: The follower senses left as right, and the instruction is worded for that.
    """

    instr_id: str
    item: Item
    instruction: Instruction = Instruction()
    mirrored: bool = False

    def trace(self, viewpoints: Sequence[str], house: House) -> list[int]:
        """Give the house's rows for a walk, which must begin at the start and follow edges."""
        if list(viewpoints[:1]) != [self.item.path[0]]:
            raise InputError(f"Episode {self.instr_id} must begin at its start viewpoint, {self.item.path[0]}.")
        if len(viewpoints) > MOST_STEPS:
            raise InputError(f"Episode {self.instr_id} has {len(viewpoints):,} steps. The limit is {MOST_STEPS:,}.")
        return house.trace(viewpoints, f"Episode {self.instr_id}")

    def _repr_html_(self) -> str:
        facts = {"Instruction": self.instruction.text} | _facts(self.item)
        return _html_table(f"{self.item.task.upper()} episode {self.instr_id}", facts)


@dataclass(slots=True)
class Decision:
    """Where an agent stood, and its probability of stopping there and of going to each viewpoint."""

    viewpoint: str
    stop: float
    moves: dict[str, float]


@dataclass(slots=True)  # not frozen, because Lightning refuses frozen dataclasses among predictions
class Trajectory:
    """Every viewpoint that an agent passed, and the object that it chose at the end.

    Attributes:
        pre_explored: The agent was trained on held-out data of this house.
        decisions: Its choices in turn, where they were recorded. A jump across the map passes viewpoints without one.
        notes: A policy's own text for each of its steps.
        unanswered: The steps at which a policy's answer named no choice.
    """

    instr_id: str
    viewpoints: list[str]
    object_id: str | None = None
    object_direction: Direction | None = None
    pre_explored: bool = False
    decisions: list[Decision] = field(default_factory=list, compare=False, repr=False)
    notes: list[str] = field(default_factory=list, compare=False, repr=False)
    unanswered: int = 0

    @property
    def names_object(self) -> bool:
        """Whether it ends with choosing an object."""
        return self.object_id is not None or self.object_direction is not None

    def _repr_html_(self) -> str:
        stops = ", ".join(f"{decision.stop:.0%}" for decision in self.decisions)
        facts = {"Walk": ARROW.join(self.viewpoints), "Chance of stopping": stops, "Object": self.object_id}
        return _html_table(f"Trajectory {self.instr_id}", facts)


@in_bulk()
def episodes_of(items: Iterable[Item]) -> list[Episode]:
    """Make one episode for each instruction, with its file's id for it, or else the item's id and its number."""
    return [
        Episode(instruction.id or f"{item.id}_{number}", item, instruction)
        for item in items
        for number, instruction in enumerate(item.instructions)
    ]


def _facts(item: Item) -> dict[str, str | None]:
    return {
        "House": item.scan,
        "Path" if item.has_answer else "Start": ARROW.join(item.path),
        "Heading": f"{math.degrees(item.heading):.0f}\N{DEGREE SIGN}",
        "Target": (item.target.name or item.target.id) if item.target else None,
    }


def _html_table(title: str, facts: Mapping[str, str | None]) -> str:
    """Lay out the facts that are known, for a notebook. Jupyter's classes stop a $ from starting a formula."""
    cell = '<td style="text-align: left">'
    rows = "".join(f"<tr><th>{name}</th>{cell}{escape(value)}</td></tr>" for name, value in facts.items() if value)
    return f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(title)}</caption>{rows}</table>'
