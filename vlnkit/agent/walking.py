"""The loop that walks a batch through the simulator, and the three orders in which a walk may be scored."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from vlnkit.agent.context import Context, Mode
from vlnkit.agent.expert import require_goals
from vlnkit.agent.panoramas import atlas_of
from vlnkit.agent.rollout import Rollout, Walk
from vlnkit.agent.scores import Scores
from vlnkit.data.batch import Batch
from vlnkit.env.map_steps import STOP, Steps
from vlnkit.env.maps import Maps
from vlnkit.env.walks import Walks
from vlnkit.errors import InputError
from vlnkit.utils.precision import reused_casts

if TYPE_CHECKING:
    from vlnkit.agent.follower import Follower

Moves = Sequence[Sequence[str]]


def walk(batch: Batch, limits: np.ndarray, pick: Callable[[Steps], np.ndarray]) -> Walk:
    """Move each agent to the slots that ``pick`` gives, until it gives STOP or the agent's last decision is made."""
    maps = Maps(Walks(batch.episodes, atlas_of(batch)))
    episodes, history, actions, hops = np.arange(len(batch)), [], [], []
    while len(episodes):
        steps = maps.observe(episodes)
        slots = np.maximum(pick(steps), STOP)  # an expert that has no label ends the walk
        history.append(steps)
        actions.append(slots)
        hops.append(maps.walks.hops(episodes))
        moving = (slots > STOP) & (len(history) < limits[episodes])
        episodes = episodes[moving]
        if not (allowed := steps.choices[moving, slots[moving]]).all():
            raise InputError(
                f"Episode {batch.episodes[episodes[allowed.argmin()]].instr_id} can move only to one of "
                "`steps.choices`: an unvisited node of its map or, where the task has revisits, a neighbour."
            )
        maps.move(episodes, slots[moving])
    return Walk(maps, history, np.concatenate(actions), np.concatenate(hops))


def replay(batch: Batch, steps: Steps, moves: Moves) -> np.ndarray:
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


class Pilot:
    """Picks one rollout's moves: the given ones, the expert's or the agent's own.

    It asks the expert only in the modes ``teacher`` and ``dagger``, so the others cannot depend on a goal.
    """

    def __init__(self, agent: "Follower", context: Context, mode: Mode, moves: Moves | None = None) -> None:
        self.agent, self.context, self.mode, self.moves = agent, context, mode, moves
        self.limits = agent.checked_limits(context.batch, teaching=mode == "teacher")
        self.supervised = mode in ("teacher", "dagger")
        self.labels: list[np.ndarray] = []
        if self.supervised:
            require_goals(context.batch)
        if moves is not None:
            _check_moves(context.batch, moves, self.limits)

    def walk(self, pick: Callable[[Steps], np.ndarray]) -> Walk:
        """Take the episodes to their ends."""
        walked = walk(self.context.batch, self.limits, pick)
        return replace(walked, labels=np.concatenate(self.labels)) if self.supervised else walked

    def rollout(self, walked: Walk, scores: list[Scores]) -> Rollout:
        """Put a walk and its scores together."""
        returns = self.mode == "greedy" and self.agent.hparams.return_to_best_stop
        return Rollout(self.context, self.mode, walked, scores, self.agent, returns)

    def pick(self, steps: Steps, scores: Callable[[], Scores]) -> np.ndarray:
        """Give each decision's slot, ``[D]``. ``scores`` is called only if the agent itself has to choose."""
        agent, context = self.agent, self.context
        if self.supervised:
            self.labels.append(np.asarray(agent.expert(context, steps)))
        if self.moves is not None:
            return replay(context.batch, steps, self.moves)
        if self.mode == "teacher":
            return self.labels[-1]
        free = np.ones(len(steps), bool)
        if self.mode == "dagger":
            free = (self.labels[-1] != STOP) & (steps.time + 1 < self.limits[steps.episode])
        return np.where(free, agent.choose(context, steps, scores()).cpu() if free.any() else STOP, STOP)


def score_each_step(pilot: Pilot) -> Rollout:
    """Score each step as it is reached. This is right for any agent."""
    scores: list[Scores] = []

    def pick(steps: Steps) -> np.ndarray:
        scores.append(pilot.agent.score_steps(pilot.context, steps))
        return pilot.pick(steps, lambda: scores[-1])

    return pilot.rollout(pilot.walk(pick), scores)


def score_at_the_end(pilot: Pilot) -> Rollout:
    """Take a walk whose way is known, and then score all its steps in one pass."""
    walked = score_only_to_choose(pilot)
    return pilot.rollout(walked, [pilot.agent.score_steps(pilot.context, walked.steps)])


def score_only_to_choose(pilot: Pilot) -> Walk:
    """Score a step only where the agent has to choose, and keep no scores."""
    return pilot.walk(lambda steps: pilot.pick(steps, lambda: pilot.agent.score_steps(pilot.context, steps)))


def take_walks(teacher: Pilot, dagger: Pilot) -> tuple[Walk, Walk]:
    """Take the teacher's and DAgger's walks without gradients."""
    with torch.no_grad(), reused_casts():
        return score_only_to_choose(teacher), score_only_to_choose(dagger)


def walk_then_score(
    agent: "Follower", taught: Batch, sampled: Batch, walks: tuple[Walk, Walk] | None = None
) -> tuple[Rollout, Rollout]:
    """Take the teacher's and DAgger's walks, unless they are given, then score all their decisions in one pass."""
    both, half = agent.begin(replace(taught, episodes=taught.episodes + sampled.episodes), "teacher"), len(taught)
    teacher = Pilot(agent, both.part(slice(half), "teacher"), "teacher")
    dagger = Pilot(agent, both.part(slice(half, None), "sample"), "dagger")
    first, second = walks or take_walks(teacher, dagger)
    steps = Steps.join([first.steps, replace(second.steps, episode=second.steps.episode + half)])
    scores = agent.score_steps(both, steps)

    def scored(pilot: Pilot, walked: Walk, rows: slice) -> Rollout:
        pilot.context.seen = [(panoramas, rows) for panoramas, _ in both.seen]
        padded = replace(steps[rows], episode=walked.steps.episode)  # to the widths of the scores
        return pilot.rollout(replace(walked, rounds=[padded]), [scores[rows]])

    middle = len(first.steps)
    return scored(teacher, first, slice(middle)), scored(dagger, second, slice(middle, None))


def _check_moves(batch: Batch, moves: Moves, limits: np.ndarray) -> None:
    if len(moves) != len(batch):
        raise InputError(f"moves needs a list of viewpoints for each of {len(batch)} episodes, but has {len(moves)}.")
    for episode, way, limit in zip(batch.episodes, moves, limits, strict=True):
        if len(way) >= limit:
            raise InputError(
                f"Episode {episode.instr_id} is given {len(way)} moves, and its last decision never moves. "
                f"Raise step_limit from {limit} to {len(way) + 1}."
            )
