"""A batch's finished walks, and what can be read from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from vlnkit import viz
from vlnkit.agent.context import Context, Mode
from vlnkit.agent.expert import require_goals
from vlnkit.agent.scores import Scores
from vlnkit.agent.speed.packing import join_tensors, to_tensor
from vlnkit.env.map_steps import STOP, Steps
from vlnkit.env.maps import Maps
from vlnkit.env.rewards import Referee, Rewards
from vlnkit.env.walks import Walks
from vlnkit.errors import InputError
from vlnkit.metrics.navigation import score_trajectory
from vlnkit.world.episode import Decision, Trajectory

if TYPE_CHECKING:
    from vlnkit.agent.follower import Follower

LEAST_PROBABILITY = 0.0005  # rarer moves are left out of a recorded decision


@dataclass(frozen=True)
class Walk:
    """Decisions without their scores.

    Attributes:
        rounds: The decisions, as they came.
        actions: The slot picked at each.
        hops: The edges that its agent had walked before.
        labels: The expert's slot, if the walk asked for it.
    """

    maps: Maps
    rounds: list[Steps]
    actions: np.ndarray
    hops: np.ndarray
    labels: np.ndarray | None = None

    @cached_property
    def steps(self) -> Steps:
        """All the decisions."""
        return Steps.join(self.rounds)

    def part(self, first: int, end: int) -> "Walk":
        """Give the walk that a range of the episodes would have made alone."""
        owners = np.concatenate([steps.episode for steps in self.rounds])
        rows = (first <= owners) & (owners < end)
        rounds = [steps[slice(*np.searchsorted(steps.episode, (first, end)))] for steps in self.rounds]
        rounds = [replace(steps.trimmed(), episode=steps.episode - first) for steps in rounds if len(steps)]
        labels = None if self.labels is None else self.labels[rows]
        return Walk(self.maps[first:end], rounds, self.actions[rows], self.hops[rows], labels)


@dataclass(frozen=True)
class Rollout:
    """A batch's walks, with one row for each decision: all first decisions, then all second ones, and so on.

    Only ``labels`` and ``rewards`` of a greedy or sampled rollout read the goals, when they are first asked for.
    """

    context: Context
    mode: Mode
    _walk: Walk
    _scores: list[Scores]
    _agent: "Follower"
    _returns_to_best_stop: bool

    def __repr__(self) -> str:
        return f"Rollout({self.mode}, {len(self.context.batch)} episodes, {len(self.steps)} decisions)"

    def _repr_html_(self) -> str:
        batch = self.context.batch
        return viz.episodes_html(batch.episodes, batch.scenes.houses, self.trajectories, score_trajectory)

    @property
    def steps(self) -> Steps:
        """What the policy was given. ``steps.episode`` and ``steps.time`` say whose decision a row is."""
        return self._walk.steps

    @cached_property
    def scores(self) -> Scores:
        """Every decision's logits and embeddings."""
        return Scores.join(self._scores)

    @property
    def actions(self) -> np.ndarray:
        """The slot picked at each decision, ``[D]``. At its step limit an agent stays, whatever it picks."""
        return self._walk.actions

    @cached_property
    def log_probabilities(self) -> Tensor:
        """The policy's log-probability of each of ``actions``, with its gradient, ``[D]``."""
        logits = self.scores.logits
        return logits.log_softmax(dim=1).gather(1, to_tensor(self.actions[:, None], logits.device)).squeeze(1)

    @cached_property
    def labels(self) -> np.ndarray:
        """The expert's slot at each decision, ``[D]``."""
        if self._walk.labels is not None:
            return self._walk.labels
        require_goals(self.context.batch)
        return np.asarray(self._agent.expert(self.context, self.steps))

    @cached_property
    def rewards(self) -> Rewards:
        """The oracle's rewards for each decision. A walk back to the likeliest stop counts for the last one."""
        steps, walks, before = self.steps, self._finished_walks(), self._walk.hops
        following = self._rows[steps.episode, steps.time + 1]
        after = np.where(following < 0, walks.hops(steps.episode), before[following])
        return Referee(walks).rewards(steps.episode, before, after, following < 0)

    def returns(self, rewards: np.ndarray, discount: float = 1.0) -> np.ndarray:
        """Give each decision's reward plus the discounted rewards of its episode's later decisions, ``[D]``."""
        table = np.where(self._rows < 0, 0.0, np.asarray(rewards)[self._rows])
        for time in reversed(range(table.shape[1] - 1)):
            table[:, time] += discount * table[:, time + 1]
        return table[self.steps.episode, self.steps.time]

    @cached_property
    def trajectories(self) -> list[Trajectory]:
        """Every hop of each episode, and the object that the agent chose where it ended."""
        batch, last, paths = self.context.batch, self._final_decisions, self._finished_walks().paths
        object_logits = [scores.object_logits for scores in self._scores if scores.object_logits is not None]
        picks = torch.cat([logits.argmax(dim=1) for logits in object_logits]).tolist() if object_logits else None
        trajectories = []
        for row, (episode, house, path) in enumerate(zip(batch.episodes, batch.houses, paths, strict=True)):
            viewpoints = [house.viewpoints[index] for index in path]
            trajectory = Trajectory(episode.instr_id, viewpoints, pre_explored=house.name in self._agent.pre_explored)
            if picks is not None and (objects := batch.objects(row, viewpoints[-1])).ids:
                pick = picks[last[row]]
                heading, elevation = objects.directions[pick].tolist()
                trajectory.object_id, trajectory.object_direction = objects.ids[pick], (heading, elevation)
            trajectories.append(trajectory)
        return trajectories

    @cached_property
    def explained_trajectories(self) -> list[Trajectory]:
        """The same, with the policy's probabilities at each of their ``decisions``."""
        steps, houses = self.steps, self.context.batch.houses
        chances = join_tensors([scores.logits.detach().softmax(dim=1) for scores in self._scores]).cpu().tolist()
        trajectories = [replace(trajectory, decisions=[]) for trajectory in self.trajectories]
        for episode, here, nodes, (stop, *others) in zip(
            steps.episode, steps.viewpoint, steps.nodes, chances, strict=True
        ):
            names = houses[episode].viewpoints
            moves = {
                names[node]: round(p, 3) for node, p in zip(nodes[1:], others, strict=True) if p > LEAST_PROBABILITY
            }
            trajectories[episode].decisions.append(Decision(names[here], round(stop, 3), moves))
        return trajectories

    @cached_property
    def _rows(self) -> np.ndarray:
        """The row of each episode's decision at each time, and -1 after its last, ``[episodes, longest + 1]``."""
        rows = np.full((len(self.context.batch), self.steps.time.max() + 2), -1)
        rows[self.steps.episode, self.steps.time] = np.arange(len(self.steps))
        return rows

    @cached_property
    def _final_decisions(self) -> np.ndarray:
        """The row of the decision at whose viewpoint each episode ends, ``[episodes]``."""
        stops = torch.cat([scores.logits.detach().softmax(dim=1)[:, STOP] for scores in self._scores]).cpu().numpy()
        if np.isnan(stops).any():  # argmax would have taken "stop", and the walks would pass for a poor agent's
            raise InputError(
                "The agent's logits are not finite. Its weights or the features hold NaN, or the precision is too low."
            )
        merit = stops if self._returns_to_best_stop else self.steps.time
        return self._rows[np.arange(len(self._rows)), np.where(self._rows < 0, -1, merit[self._rows]).argmax(axis=1)]

    def _finished_walks(self) -> Walks:
        """Move each agent to where it ends, unless it is there already."""
        maps = self._walk.maps
        maps.move(np.arange(len(maps.here)), self.steps.here[self._final_decisions])
        return maps.walks
