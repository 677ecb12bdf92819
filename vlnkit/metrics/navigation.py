"""Navigation and grounding scores, as the benchmarks' evaluators define them."""

import math
from collections.abc import Mapping, Sequence
from itertools import groupby, pairwise
from typing import Literal

import numpy as np

from vlnkit.errors import InputError, some
from vlnkit.utils.progress import say
from vlnkit.world.episode import Episode, Task, Trajectory
from vlnkit.world.house import House

SUCCESS_RADIUS = 3.0
SplLength = Literal["shortest", "annotated"]
SCORE_NAMES: dict[Task, tuple[str, ...]] = {
    "r2r": ("tl", "ne", "osr", "sr", "spl", "ndtw", "sdtw", "cls"),
    "reverie": ("tl", "osr", "sr", "spl", "rgs", "rgspl"),
    "soon": ("tl", "ne", "osr", "sr", "spl", "det_sr", "det_spl"),
}


def score_trajectory(
    trajectory: Trajectory, episode: Episode, house: House, spl_length: SplLength = "shortest"
) -> dict[str, float]:
    """Score one episode: ``tl`` and ``ne`` in metres, the rest in percent.

    Args:
        trajectory: What the agent did. Turns on the spot are merged.
        episode: What it was asked.
        house: Where.
        spl_length: SPL's ideal length: the official shortest distance, or DUET's length of the annotated path.

    Raises:
        InputError: If the trajectory begins elsewhere than the start, or steps along no edge.
    """
    item, target, distances = episode.item, episode.item.target, house.distances
    walked = [row for row, _ in groupby(episode.trace(trajectory.viewpoints, house))]
    reference = [house.index(viewpoint) for viewpoint in item.path]
    between = distances[walked][:, reference]  # [walked, reference]
    stop = trajectory.viewpoints[-1]
    box = target.boxes.get(stop) if target else None
    goal = walked[-1] if box else reference[-1]  # in SOON, any viewpoint with a box becomes the goal

    length, annotated = (sum(distances[step] for step in pairwise(path)) for path in (walked, reference))
    ideal = annotated if spl_length == "annotated" and item.task != "soon" else distances[reference[0], goal]
    efficiency = ideal / length if length > ideal else 1.0
    error = distances[walked[-1], goal]
    if item.task == "reverie" and target:
        success = stop in target.viewpoints
        oracle = any(viewpoint in target.viewpoints for viewpoint in trajectory.viewpoints)
    else:
        success = error < SUCCESS_RADIUS
        oracle = distances[walked[between[:, -1].argmin()], goal] < SUCCESS_RADIUS

    shares = {"osr": oracle, "sr": success, "spl": success * efficiency}
    if item.task == "r2r":
        ndtw = math.exp(-dynamic_time_warping(between) / (SUCCESS_RADIUS * len(reference)))
        coverage = np.exp(between.min(axis=0) / -SUCCESS_RADIUS).sum() / len(reference)
        expected = coverage * annotated
        fit = expected / (expected + abs(expected - length)) if expected or length else 1.0
        shares |= {"ndtw": ndtw, "sdtw": success * ndtw, "cls": coverage * fit}
    elif item.task == "reverie":
        grounded = target is not None and str(trajectory.object_id) == target.id
        shares |= {"rgs": grounded, "rgspl": grounded * efficiency}
    else:
        detected = bool(box and trajectory.object_direction and box.contains(trajectory.object_direction))
        shares |= {"det_sr": detected, "det_spl": detected * efficiency}
    scores = {"tl": float(length), "ne": float(error)} | {name: 100 * float(share) for name, share in shares.items()}
    return {name: scores[name] for name in SCORE_NAMES[item.task]}


def score_trajectories(
    trajectories: Sequence[Trajectory],
    episodes: Sequence[Episode],
    houses: Mapping[str, House],
    spl_length: SplLength = "shortest",
) -> dict[str, float]:
    """Average ``score_trajectory`` over trajectories, each matched to its episode by id.

    If any are marked ``pre_explored``, that key gives their number, and a message says what it means.
    """
    rows = score_each(trajectories, episodes, houses, spl_length)
    means = {name: math.fsum(row[name] for row in rows) / len(rows) for name in rows[0]}
    return {"episodes": len(rows), **means, **pre_exploration(sum(one.pre_explored for one in trajectories), len(rows))}


def score_each(
    trajectories: Sequence[Trajectory], episodes: Sequence[Episode], houses: Mapping[str, House], spl_length: SplLength
) -> list[dict[str, float]]:
    """Give each trajectory's scores."""
    by_id = {episode.instr_id: episode for episode in episodes}
    if unknown := [walk.instr_id for walk in trajectories if walk.instr_id not in by_id]:
        raise InputError(f"There are no episodes for the trajectories {some(unknown)}. Check the task and the split.")
    if not trajectories:
        raise InputError("There are no trajectories to score.")
    pairs = ((walk, by_id[walk.instr_id]) for walk in trajectories)
    return [score_trajectory(walk, episode, houses[episode.item.scan], spl_length) for walk, episode in pairs]


def pre_exploration(marked: int, episodes: int, quiet: bool = False) -> dict[str, int]:
    """Give the key that marks scores in pre-explored houses, and say what it means. Nothing if there are none."""
    if marked and not quiet:
        say(
            f"Pre-explored: {marked:,} of {episodes:,} episodes are in held-out houses in which the agent trained on "
            "generated paths. Do not set these scores beside those of agents that never saw the houses."
        )
    return {"pre_explored": marked} if marked else {}


def dynamic_time_warping(costs: np.ndarray) -> float:
    """Give the least total cost of aligning two paths, from the costs of all pairs of their points."""
    above = [0.0] + [math.inf] * costs.shape[1]
    for row in costs.tolist():
        totals = [math.inf]
        for column, cost in enumerate(row):
            totals.append(cost + min(above[column], above[column + 1], totals[column]))
        above = totals
    return above[-1]
