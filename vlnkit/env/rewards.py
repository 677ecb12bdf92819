"""The usual rewards of navigation. They are computed from the answers, so they are for training only."""

import math
from itertools import groupby
from typing import NamedTuple

import numpy as np

from vlnkit.env.walks import Walks
from vlnkit.errors import InputError
from vlnkit.metrics.navigation import SUCCESS_RADIUS, score_trajectory
from vlnkit.world.episode import Episode, Trajectory
from vlnkit.world.house import House


class Rewards(NamedTuple):
    """One value for each decision.

    Attributes:
        progress: The metres by which it came closer to the goal, along the graph.
        success: 1 if it ended its episode where the task counts a success, and otherwise 0.
        ndtw: How much it changed the walk's nDTW to the annotated path, on a scale of 0 to 1.
    """

    progress: np.ndarray
    success: np.ndarray
    ndtw: np.ndarray


class Referee:
    """Rewards the decisions of some walks, during them or afterwards."""

    def __init__(self, walks: Walks) -> None:
        self._walks = walks
        self._records = [_Record(*pair) for pair in zip(walks.episodes, walks.houses, strict=True)]

    def rewards(self, agents: np.ndarray, before: np.ndarray, after: np.ndarray, ended: np.ndarray) -> Rewards:
        """Reward decisions, each of which may have walked several edges. An agent may have many rows.

        Args:
            agents: Whose decision each is, ``[decisions]``.
            before: The agent's ``walks.hops`` before the decision.
            after: The same after it.
            ended: True where the decision was its episode's last.
        """
        values = []
        for agent, first, last, done in zip(*(part.tolist() for part in (agents, before, after, ended)), strict=True):
            record, path = self._records[agent], self._walks.paths[agent]
            record.catch_up(path)
            success = done and record.succeeds(path[: last + 1])
            values.append((record.left[first] - record.left[last], success, record.ndtw[last] - record.ndtw[first]))
        return Rewards(*np.array(values, float).reshape(-1, 3).T)


def goal_rows(episode: Episode, house: House) -> list[int]:
    """Give the viewpoints that an episode should end at: those that see its target, or else its path's last."""
    item = episode.item
    if not item.has_answer:
        raise InputError(f"The answer of episode {episode.instr_id} is withheld, so it has no expert and no reward.")
    return house.rows((item.target and item.target.viewpoints) or item.path[-1:], f"Episode {episode.instr_id}")


class _Record:
    """The metres left and the nDTW after each hop of one walk."""

    def __init__(self, episode: Episode, house: House) -> None:
        self.episode, self.house = episode, house
        self.goals = goal_rows(episode, house)
        self.reference = [house.index(viewpoint) for viewpoint, _ in groupby(episode.item.path)]
        self.left: list[float] = []
        self.ndtw: list[float] = []
        self._warping = [0.0] + [math.inf] * len(self.reference)

    def catch_up(self, path: list[int]) -> None:
        for row in path[len(self.left) :]:
            distances = self.house.distances[row]
            above, totals = self._warping, [math.inf]
            for column, cost in enumerate(distances[self.reference].tolist()):
                totals.append(cost + min(above[column], above[column + 1], totals[column]))
            self._warping = totals
            self.left.append(min(distances[self.goals].tolist()))
            self.ndtw.append(math.exp(-totals[-1] / (SUCCESS_RADIUS * len(self.reference))))

    def succeeds(self, path: list[int]) -> bool:
        walk = Trajectory(self.episode.instr_id, [self.house.viewpoints[row] for row in path])
        return score_trajectory(walk, self.episode, self.house)["sr"] > 0
