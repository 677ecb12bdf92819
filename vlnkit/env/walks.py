"""The simulator: where each agent of a batch stands, what it can reach, and how it moves."""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np

from vlnkit.env.atlas import Atlas
from vlnkit.errors import InputError
from vlnkit.world.episode import Episode
from vlnkit.world.geometry import nearest_view
from vlnkit.world.house import Sightlines


class Walks:
    """One agent for each episode, at its start. Methods take ``agents``: rows of ``episodes``, each at most once.

    A viewpoint is a row of its house. A move that is refused moves nobody.

    Attributes:
        houses: Each episode's house.
        places: Where each agent stands in the atlas, ``[episodes]``.
        facing: The view that each agent faces: the one in which it last saw where it now stands, ``[episodes]``.
        paths: Every viewpoint that each agent has passed.
    """

    def __init__(self, episodes: Sequence[Episode], atlas: Atlas) -> None:
        self.episodes, self.atlas = episodes, atlas
        items = [episode.item for episode in episodes]
        self.houses = [atlas.houses[item.scan] for item in items]
        starts = [house.index(item.path[0]) for house, item in zip(self.houses, items, strict=True)]
        self.first_places = atlas.first_places([item.scan for item in items])
        self.places = self.first_places + np.array(starts, int)
        self.facing = nearest_view([item.heading for item in items])
        self.paths = [[start] for start in starts]

    def __getitem__(self, agents: slice) -> Self:
        part = copy(self)
        for name in ("episodes", "houses", "first_places", "places", "facing", "paths"):
            setattr(part, name, getattr(self, name)[agents])
        return part

    @property
    def viewpoints(self) -> np.ndarray:
        """Where each agent stands, ``[episodes]``."""
        return self.places - self.first_places

    def hops(self, agents: np.ndarray) -> np.ndarray:
        """Count the edges that each agent has walked."""
        return np.array([len(self.paths[agent]) - 1 for agent in agents.tolist()], int)

    def candidates(self, agents: np.ndarray) -> Sightlines:
        """Give the agents' neighbours in DUET's order, ``[agents, most candidates]``, padded with ``neighbour`` -1."""
        return self.atlas.sightlines(self.places[agents])

    def positions(self, agents: np.ndarray, viewpoints: np.ndarray) -> np.ndarray:
        """Give the position of one viewpoint of each agent's house, ``[agents, 3]``. Here agents may repeat."""
        return self.atlas.positions[self.first_places[agents] + viewpoints]

    def move(self, agents: np.ndarray, choices: np.ndarray) -> None:
        """Move each agent to one of its candidates, visited or not, given by its index."""
        places = self.places[agents]
        counts = self.atlas.degrees[places]
        for agent, choice, count in zip(agents.tolist(), choices.tolist(), counts.tolist(), strict=True):
            if not 0 <= choice < count:
                raise InputError(
                    f"Episode {self.episodes[agent].instr_id} has no candidate {choice}. "
                    f"It has {count}, numbered from 0."
                )
        self._follow(agents, self.atlas.first_edges[places] + choices)

    def move_to(self, agents: np.ndarray, viewpoints: np.ndarray) -> None:
        """Move each agent to a neighbouring viewpoint."""
        edges = self.atlas.edges_at(self.places[agents])
        chosen = (self.atlas.edges.neighbour[edges] == viewpoints[:, None]) & (edges >= 0)
        if np.count_nonzero(chosen) < len(agents):
            episode = self.episodes[agents[~chosen.any(axis=1)][0]]
            raise InputError(f"Episode {episode.instr_id} can move only to a neighbour of where it stands.")
        self._follow(agents, edges[chosen])

    def _follow(self, agents: np.ndarray, edges: np.ndarray) -> None:
        viewpoints = self.atlas.edges.neighbour[edges]
        self.places[agents] = self.first_places[agents] + viewpoints
        self.facing[agents] = self.atlas.edges.view[edges]
        for agent, viewpoint in zip(agents.tolist(), viewpoints.tolist(), strict=True):
            self.paths[agent].append(viewpoint)
