"""What an agent with a map knows at a set of decisions.

In shapes, D counts decisions, N map nodes and C candidates. A node keeps its slot for the whole episode. Slot 0 is
"stop", slot 1 the start, and the rest come as first seen.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from vlnkit.utils.padding import join_padded

STOP, START = 0, 1


@dataclass(frozen=True)
class Steps:
    """Decisions, each with the map as its agent knew it then. Padding is zero.

    Attributes:
        episode: The episode's row in the batch, ``[D]``.
        time: How many decisions came before, ``[D]``.
        here: The slot at which the agent stands, ``[D]``.
        facing: The view that it faces, ``[D]``.
        nodes: Each node's row in its house, ``[D, N]``.
        known: True for "stop" and for real nodes, ``[D, N]``.
        visit: The step, from 1, at which each node was last visited, or else 0, ``[D, N]``.
        positions: Direction, straight distance, map distance and hops from the agent, ``[D, N, 7]``.
        offsets: Place, map distance and hops from the starting pose, ``[D, N, 5]``.
        distances: Metres between nodes along the map, ``[D, N, N]``.
        candidates: The neighbours' slots, ``[D, C]``.
        trail: The slot at which each decision so far was made, this one included, ``[D, decisions]``.
        revisits: Whether the episode's task lets the agent go back to a visited neighbour, ``[D]``.
    """

    episode: np.ndarray
    time: np.ndarray
    here: np.ndarray
    facing: np.ndarray
    nodes: np.ndarray
    known: np.ndarray
    visit: np.ndarray
    positions: np.ndarray
    offsets: np.ndarray
    distances: np.ndarray
    candidates: np.ndarray
    trail: np.ndarray
    revisits: np.ndarray

    def __len__(self) -> int:
        return len(self.episode)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def trimmed(self) -> Self:
        """Drop the nodes and candidates that are padding in every decision."""
        size = self.known.sum(axis=1).max()
        by_node = {name: getattr(self, name)[:, :size] for name in ("nodes", "known", "visit", "positions", "offsets")}
        candidates = self.candidates[:, : (self.candidates > 0).sum(axis=1).max()]
        return replace(self, **by_node, distances=self.distances[:, :size, :size], candidates=candidates)

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Put several sets of decisions one after another."""
        return cls(*(join_padded([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    @property
    def viewpoint(self) -> np.ndarray:
        """The row in its house at which each agent stands, ``[D]``."""
        return self.nodes[np.arange(len(self)), self.here]

    @property
    def choices(self) -> np.ndarray:
        """True for "stop", the unvisited nodes and, where the task has revisits, every neighbour, ``[D, N]``."""
        choices = self.known & (self.visit == 0)
        rows = np.flatnonzero(self.revisits)
        choices[rows[:, None], self.candidates[rows]] = True
        return choices
