"""The expert's moves and the rewards. Nothing else in the environment reads an answer."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from vlnkit.env.actions import STOP, Action
from vlnkit.env.rewards import Referee, Rewards, goal_rows
from vlnkit.env.waypoints import next_waypoint

if TYPE_CHECKING:
    from vlnkit.env.environment import Environment


class Oracle:
    """The answers for the episodes of an environment's last ``reset``."""

    def __init__(self, env: "Environment") -> None:
        self._env = env
        self._referee: Referee | None = None

    def moves(self) -> np.ndarray:
        """Give the expert's candidate, or ``STOP``, for each agent that is walking.

        On a task whose teacher walks the annotated path, so does the expert, loops included. An agent that has left
        the path is led back to it if the task's paths are not shortest ones. Otherwise the expert takes the shortest
        way to the goal.
        """
        return self._towards([self._waypoint(agent) for agent in self._env.walking.tolist()])

    def shortest_moves(self) -> np.ndarray:
        """Give the candidate on the shortest way to the goal, or ``STOP`` there, whatever the annotated path does."""
        return self._towards([self._goal(agent) for agent in self._env.walking.tolist()])

    def objects(self) -> list[int | None]:
        """Give the target's index among the objects that each walking agent sees, or None if it is not one."""
        env, found = self._env, []
        for agent in env.walking.tolist():
            target, place = env.walks.episodes[agent].item.target, env.walks.places.item(agent)
            objects = env.scenery.objects_at(place)
            viewpoint = env.scenery.viewpoints[place]
            found.append(target.find(viewpoint, objects.ids, objects.directions) if target else None)
        return found

    def actions(self, shortest: bool = False) -> list[Action]:
        """Give ``moves``, or ``shortest_moves``, as actions whose stops name the target."""
        moves = self.shortest_moves() if shortest else self.moves()
        pairs = zip(moves.tolist(), self.objects(), strict=True)
        return [Action(move, target if move == STOP else None) for move, target in pairs]

    def rewards(self) -> Rewards:
        """Reward the last step: one value for each action that it was given, in that order."""
        env = self._env
        if self._referee is None or self._referee.walks is not env.walks:
            self._referee = Referee(env.walks)
        after = env.walks.hops(env.acted)
        return self._referee.rewards(env.acted, after - np.isin(env.acted, env.moved), after, env.ended)

    def _goal(self, agent: int) -> int:
        """Give the annotated path's end, or the nearest viewpoint to it that sees the target, if it does not."""
        episode, house = self._env.walks.episodes[agent], self._env.walks.houses[agent]
        goals, end = goal_rows(episode, house), house.index(episode.item.path[-1])
        # A CVDN path may end short of its goal room, and success is measured at the path's end.
        return min(goals, key=house.distances[end].item) if episode.item.target else end

    def _waypoint(self, agent: int) -> int:
        task, walks = self._env.task, self._env.walks
        goal, walked = self._goal(agent), walks.paths[agent]
        path = [walks.houses[agent].index(viewpoint) for viewpoint in walks.episodes[agent].item.path]
        if task.teacher == "path" and (task.revisits or walked == path[: len(walked)]):
            return next_waypoint(walks.houses[agent], path, walked)
        return goal

    def _towards(self, targets: Sequence[int]) -> np.ndarray:
        walks, agents, moves = self._env.walks, self._env.walking, []
        for agent, target, row in zip(agents.tolist(), targets, walks.candidates(agents).neighbour, strict=True):
            neighbours, here = row.tolist(), walks.paths[agent][-1]
            # Edges go both ways, so the viewpoint before this one on the way from the target is the next one to it.
            hop = target if target in neighbours else walks.houses[agent].predecessors.item(target, here)
            moves.append(neighbours.index(hop) if hop >= 0 else STOP)
        return np.array(moves, int)
