"""The usual rewards of navigation. They are computed from the answers, so they are for training only."""

import math
from typing import NamedTuple

import numpy as np

from vlnkit.env.walks import Walks
from vlnkit.errors import InputError
from vlnkit.metrics.navigation import score_trajectory
from vlnkit.tasks.measures import SUCCESS_RADIUS, extend_warping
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
        self.walks = walks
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
            record, path = self._records[agent], self.walks.paths[agent]
            record.catch_up(path)
            success = done and record.succeeds(path[: last + 1])
            values.append((record.left[first] - record.left[last], success, record.ndtw[last] - record.ndtw[first]))
        return Rewards(*np.array(values, float).reshape(-1, 3).T)


def goal_rows(episode: Episode, house: House) -> list[int]:
    """Give where an episode should end: its goal region, the viewpoints that see its target, or its path's end."""
    item = episode.item
    if not item.has_answer:
        raise InputError(f"The answer of episode {episode.instr_id} is withheld, so it has no expert and no reward.")
    goals = item.goals or (item.target and item.target.viewpoints) or item.path[-1:]
    return house.rows(goals, f"Episode {episode.instr_id}")


class _Record:
    """The metres left and the nDTW after each hop of one walk."""

    def __init__(self, episode: Episode, house: House) -> None:
        self.episode, self.house = episode, house
        self.goals = goal_rows(episode, house)
        self.reference = list(map(house.index, episode.item.path))
        self.left: list[float] = []
        self.ndtw: list[float] = []
        self._warping: np.ndarray | None = None

    def catch_up(self, path: list[int]) -> None:
        for row in path[len(self.left) :]:
            distances = self.house.distances[row]
            self._warping = totals = extend_warping(self._warping, distances[self.reference])
            self.left.append(min(distances[self.goals].tolist()))
            self.ndtw.append(math.exp(-totals[-1] / (SUCCESS_RADIUS * len(self.reference))))

    def succeeds(self, path: list[int]) -> bool:
        walk = Trajectory(self.episode.instr_id, [self.house.viewpoints[row] for row in path])
        return score_trajectory(walk, self.episode, self.house)["sr"] > 0
