"""Navigation and grounding scores of whole runs. Each task defines its own."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from vlnkit.errors import InputError, check_ids, some
from vlnkit.tasks import SplLength, get_task
from vlnkit.utils.progress import say
from vlnkit.world.episode import Episode, Trajectory
from vlnkit.world.house import House

RUN = "The run"


def score_trajectory(
    trajectory: Trajectory, episode: Episode, house: House, spl_length: SplLength = "shortest"
) -> dict[str, float]:
    """Score one episode by its task's rules: lengths in metres, the rest in percent.

    Args:
        trajectory: What the agent did. Turns on the spot are merged.
        episode: What it was asked.
        house: Where.
        spl_length: SPL's ideal length: the official shortest distance, or DUET's length of the annotated path.

    Raises:
        InputError: If the trajectory begins elsewhere than the start or steps along no edge, or the goal is withheld.
    """
    return get_task(episode.item.task).score(trajectory, episode, house, spl_length)


def score_trajectories(
    trajectories: Sequence[Trajectory],
    episodes: Sequence[Episode],
    houses: Mapping[str, House],
    spl_length: SplLength = "shortest",
    partial: bool = False,
) -> dict[str, float]:
    """Average ``score_trajectory`` over a run, which needs one trajectory for each episode unless ``partial``.

    Scores that the run does not measure are absent. Episodes in several languages are also scored for each, as
    ``<language>/<score>``. ``pre_explored`` and ``unanswered`` count those marks, if the run has any.
    """
    pairs = match(trajectories, episodes, partial)
    return summarize([outcome(*pair, houses, spl_length) for pair in pairs], pairs[0][1].item.task)


def score_each(
    trajectories: Sequence[Trajectory], episodes: Sequence[Episode], houses: Mapping[str, House], spl_length: SplLength
) -> list[dict[str, float]]:
    """Give the scores that a run measures for each of its trajectories, which may be for only some episodes."""
    pairs = match(trajectories, episodes, partial=True)
    check_ids(RUN, (walk.instr_id for walk in trajectories), [walk.instr_id for walk, _ in pairs], False, "episodes")
    names = get_task(pairs[0][1].item.task).measured(trajectories)
    rows = (score_trajectory(walk, episode, houses[episode.item.scan], spl_length) for walk, episode in pairs)
    return [{name: row[name] for name in names} for row in rows]


def match(
    trajectories: Sequence[Trajectory], episodes: Sequence[Episode], partial: bool
) -> list[tuple[Trajectory, Episode]]:
    """Give each trajectory with its episode, after the checks that the commands make of a file."""
    if len(tasks := {episode.item.task for episode in episodes}) > 1:
        raise InputError(f"These episodes are of the tasks {some(sorted(tasks))}. Score each task on its own.")
    by_id = {episode.instr_id: episode for episode in episodes}
    check_ids(RUN, (walk.instr_id for walk in trajectories), by_id, partial, "episodes")
    return [(walk, by_id[walk.instr_id]) for walk in trajectories if walk.instr_id in by_id]


class Outcome(NamedTuple):
    """All that a run's summary needs to know of one episode."""

    instr_id: str
    scores: dict[str, float]
    language: str | None
    names_object: bool
    pre_explored: bool
    unanswered: int


def outcome(walk: Trajectory, episode: Episode, houses: Mapping[str, House], spl_length: SplLength) -> Outcome:
    """Score one episode of a run."""
    scores = score_trajectory(walk, episode, houses[episode.item.scan], spl_length)
    return Outcome(walk.instr_id, scores, episode.item.language, walk.names_object, walk.pre_explored, walk.unanswered)


def summarize(outcomes: Sequence[Outcome], task: str, quiet: bool = False) -> dict[str, float]:
    """Give a run's means and counts."""
    names, by_language = get_task(task).measured(outcomes), defaultdict(list)
    for one in outcomes:
        by_language[one.language].append(one)
    groups = {"": outcomes} | {f"{tag}/": by_language[tag] for tag in sorted(filter(None, by_language))}
    summary: dict[str, float] = {}
    for prefix, group in groups.items() if len(by_language) > 1 else [("", outcomes)]:
        summary[f"{prefix}episodes"] = len(group)
        summary |= {prefix + name: math.fsum(one.scores[name] for one in group) / len(group) for name in names}
    summary |= pre_exploration(sum(one.pre_explored for one in outcomes), len(outcomes), quiet)
    unanswered = sum(one.unanswered for one in outcomes)
    return summary | ({"unanswered": unanswered} if unanswered else {})


def pre_exploration(marked: int, episodes: int, quiet: bool = False) -> dict[str, int]:
    """Give the key that marks scores in pre-explored houses, and say what it means. Nothing if there are none."""
    if marked and not quiet:
        say(
            f"Pre-explored: {marked:,} of {episodes:,} episodes are in houses whose held-out data the model trained "
            "on. Do not set these scores beside those of models that never saw that data."
        )
    return {"pre_explored": marked} if marked else {}
