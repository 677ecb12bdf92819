"""Walk a batch of episodes, and keep what was decided."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from vlnkit import viz
from vlnkit.agent.context import Context
from vlnkit.agent.maps import Maps
from vlnkit.agent.speed.packing import join_padded
from vlnkit.agent.steps import STOP, Scores, Steps
from vlnkit.data.batch import Batch
from vlnkit.errors import InputError
from vlnkit.metrics.navigation import score_trajectory
from vlnkit.world.episode import Decision, Trajectory

LEAST_PROBABILITY = 0.0005  # rarer moves are left out of a recorded decision


def walk(batch: Batch, step_limit: int, choose: Callable[[Steps], np.ndarray]) -> tuple[Maps, list[Steps]]:
    """Move every agent to the slots that ``choose`` gives, until it gives none or the last decision is reached."""
    houses, items = batch.houses, batch.items
    starts = [house.index(item.path[0]) for house, item in zip(houses, items, strict=True)]
    maps, history = Maps(houses, starts, [item.heading for item in items]), []
    episodes, handedness = np.arange(len(batch)), batch.handedness
    while len(episodes):
        steps = maps.observe(episodes)
        for sideways in (steps.positions[..., 0], steps.offsets[..., 0]):
            sideways *= handedness[episodes, None]
        history.append(steps)
        slots = choose(steps)
        moving = (slots > STOP) & (len(history) < step_limit)
        if not steps.choices[moving, slots[moving]].all():
            raise InputError("An agent can move only to an unvisited node of its map: one of `steps.choices`.")
        episodes = episodes[moving]
        maps.move(episodes, slots[moving])
    return maps, history


def replay(batch: Batch, steps: Steps, moves: Sequence[Sequence[str]]) -> np.ndarray:
    """Give the slot of each episode's next move, or STOP after its last, ``[D]``."""
    slots = np.full(len(steps), STOP)
    for row, (episode, time) in enumerate(zip(steps.episode, steps.time, strict=True)):
        if time < len(moves[episode]):
            house = batch.scenes.houses[batch.episodes[episode].item.scan]
            found = (steps.nodes[row] == house.index(moves[episode][time])) & steps.known[row]
            if not found[1:].any():
                raise InputError(f"Episode {batch.episodes[episode].instr_id} has not seen {moves[episode][time]} yet.")
            slots[row] = 1 + found[1:].argmax()
    return slots


@dataclass(frozen=True)
class Rollout:
    """A batch's walks, with one row for each decision: all first decisions, then all second ones, and so on.

    Attributes:
        steps: What the policy was given. ``steps.episode`` and ``steps.time`` say whose decision a row is.
        labels: The expert's slot at each decision, ``[D]``. A greedy rollout never asks the expert.
    """

    context: Context
    steps: Steps
    labels: np.ndarray | None
    _scores: list[Scores]
    _maps: Maps
    _pre_explored: Collection[str]

    def __repr__(self) -> str:
        return f"Rollout({self.context.mode}, {len(self.context.batch)} episodes, {len(self.steps)} decisions)"

    def _repr_html_(self) -> str:
        batch = self.context.batch
        return viz.episodes_html(batch.episodes, batch.scenes.houses, self.trajectories, score_trajectory)

    @cached_property
    def scores(self) -> Scores:
        """Every decision's logits and embeddings."""
        return Scores.join(self._scores)

    @cached_property
    def trajectories(self) -> list[Trajectory]:
        """Every hop of each episode, and its object. A greedy agent ends by going back to its likeliest stop."""
        batch, steps = self.context.batch, self.steps
        merit = np.full((len(batch), steps.time.max() + 1), -1.0)
        merit[steps.episode, steps.time] = self._stop_probabilities() if self.context.mode == "greedy" else steps.time
        rows = np.zeros(merit.shape, int)
        rows[steps.episode, steps.time] = np.arange(len(steps))
        last = rows[np.arange(len(batch)), merit.argmax(axis=1)]
        self._maps.move(np.arange(len(batch)), steps.here[last])

        object_logits = [scores.object_logits for scores in self._scores if scores.object_logits is not None]
        picks = join_padded([logits.argmax(dim=1) for logits in object_logits]).tolist() if object_logits else None
        trajectories = []
        for episode, house, path, row in zip(batch.episodes, batch.houses, self._maps.paths, last, strict=True):
            viewpoints = [house.viewpoints[index] for index in path]
            objects = batch.scenes.objects(house.name, viewpoints[-1], batch.most_objects)
            trajectory = Trajectory(episode.instr_id, viewpoints, pre_explored=house.name in self._pre_explored)
            if picks is not None and objects.ids:
                heading, elevation = objects.directions[picks[row]].tolist()
                trajectory.object_id, trajectory.object_direction = objects.ids[picks[row]], (heading, elevation)
            trajectories.append(trajectory)
        return trajectories

    @cached_property
    def explained_trajectories(self) -> list[Trajectory]:
        """The same, with the policy's probabilities at each of their ``decisions``."""
        steps, houses = self.steps, self.context.batch.houses
        chances = join_padded([scores.logits.detach().softmax(dim=1) for scores in self._scores]).cpu().tolist()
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

    def _stop_probabilities(self) -> np.ndarray:
        return torch.cat([scores.logits.detach().softmax(dim=1)[:, STOP] for scores in self._scores]).cpu().numpy()
