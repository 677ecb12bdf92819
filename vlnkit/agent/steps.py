"""What the policy is given at a set of decisions, and what it answers.

In shapes, D counts decisions, N map nodes, C candidates, O objects, L a panorama's tokens and H the hidden size.
A node keeps its slot for the whole episode. Slot 0 is "stop", slot 1 the start, and the rest come as first seen.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import torch
from torch import Tensor

from vlnkit.agent.speed.packing import join_padded

STOP, START = 0, 1
NO_LABEL = -100  # what cross-entropy ignores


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
        visit: The step, from 1, at which each node was visited, or else 0, ``[D, N]``.
        positions: Direction, straight distance, map distance and hops from the agent, ``[D, N, 7]``.
        offsets: Place, map distance and hops from the starting pose, ``[D, N, 5]``.
        distances: Metres between nodes along the map, ``[D, N, N]``.
        candidates: The neighbours' slots, ``[D, C]``.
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

    def __len__(self) -> int:
        return len(self.episode)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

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
        """True for "stop" and for the unvisited nodes, ``[D, N]``."""
        return self.known & (self.visit == 0)


@dataclass(frozen=True)
class Scores:
    """The policy's answer. A logit is minus infinity where there is no such choice. A missing branch gives None.

    Attributes:
        logits: For each slot, both branches fused, ``[D, N]``.
        global_logits: The map branch's, weighted, ``[D, N]``.
        local_logits: The local branch's, weighted, for "stop" and then each candidate, ``[D, 1 + C]``.
        object_logits: For each object at the viewpoint, ``[D, O]``.
        map_embeddings: The map branch's output at the choices, and zero elsewhere, ``[D, N, H]``.
        local_embeddings: The local branch's at "stop", the candidates and the objects, ``[D, 1 + L, H]``.
    """

    logits: Tensor
    global_logits: Tensor | None = None
    local_logits: Tensor | None = None
    object_logits: Tensor | None = None
    map_embeddings: Tensor | None = None
    local_embeddings: Tensor | None = None

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(**{name: value[rows] for name, value in vars(self).items() if value is not None})

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        """Put the answers to several sets of decisions one after another."""
        names = [field.name for field in fields(cls) if getattr(parts[0], field.name) is not None]
        fills = {name: -torch.inf if name.endswith("logits") else 0.0 for name in names}
        return cls(**{name: join_padded([getattr(part, name) for part in parts], fills[name]) for name in names})
