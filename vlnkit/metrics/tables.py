"""Runs side by side, as plain records: the figures of ``vlnkit table``."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from vlnkit.errors import InputError, some
from vlnkit.metrics.breakdowns import break_down, properties_of
from vlnkit.metrics.comparison import paired_bootstrap
from vlnkit.metrics.navigation import match, score_each
from vlnkit.tasks import SplLength, Task, get_task
from vlnkit.utils.progress import say
from vlnkit.world.episode import Episode, Trajectory
from vlnkit.world.house import House

Runs = Mapping[str, Sequence[Trajectory] | Sequence[Sequence[Trajectory]]]
Record = dict[str, Any]

FEWEST_PATHS = 10  # with fewer, a percentile interval is far too narrow


class _Run(NamedTuple):
    """Each seed's trajectories in the episodes' order, and each measured score's values, ``[seeds, episodes]``."""

    walks: list[list[Trajectory]]
    scores: dict[str, np.ndarray]


def score_table(
    runs: Runs,
    episodes: Sequence[Episode],
    houses: Mapping[str, House],
    *,
    scores: Sequence[str] | None = None,
    baseline: str | None = None,
    by: str | None = None,
    edges: Sequence[float] | None = None,
    spl_length: SplLength = "shortest",
    partial: bool = False,
    seed: int = 0,
) -> list[Record]:
    """Give a record for each run, or for each run in each group of episodes.

    Args:
        runs: By name, a trajectory for each episode, or one such list for each seed.
        episodes: Those to score, all of one task.
        houses: By name.
        scores: The scores to give. By default all of the task's.
        baseline: The name of the run that the others are compared with.
        by: ``house``, ``path_length``, ``instruction_length``, ``floors_changed`` or ``language``.
        edges: Where to divide the values of ``by`` into ranges. Lengths are divided at their quartiles by default.
        spl_length: As in ``score_trajectory``.
        partial: Accept runs that lack some episodes, and score all runs on those that every one has.
        seed: The bootstrap's.

    Returns:
        Records with ``task``, ``run``, ``seeds``, ``episodes``, ``paths`` and each score's mean, such as ``sr``. Where
        they apply, there are also ``sr_std``, ``sr_best``, ``baseline``, ``sr_difference``, ``sr_low``, ``sr_high``,
        ``pre_explored``, ``unanswered`` and the group's name under ``by``. What was not measured has no key.
    """
    if baseline is not None and baseline not in runs:
        raise InputError(f"The baseline {baseline} is not one of the runs: {', '.join(runs)}.")
    if edges is not None and not by:
        raise InputError("Edges divide the values that the table is broken down by. Say which with `by` (--by).")
    if seed < 0:
        raise InputError("The bootstrap's seed cannot be negative.")
    episodes, aligned = _aligned(runs, episodes, partial)
    task = get_task(episodes[0].item.task)
    scored = {name: _score(name, seeds, episodes, houses, scores, spl_length) for name, seeds in aligned.items()}
    groups = break_down(episodes, houses, by, edges) if by else {"": list(range(len(episodes)))}
    table: list[Record] = []
    for group, members in groups.items():
        members.sort(key=lambda member: episodes[member].instr_id)  # so that `vlnkit score` draws the same paths
        paths = [episodes[member].item.route for member in members]
        counts = {"episodes": len(members), "paths": len(set(paths))}
        records = {
            name: {"task": task.name, **({by: group} if by else {}), "run": name, "seeds": len(run.walks), **counts}
            | _means(run, members)
            for name, run in scored.items()
        }
        _mark_best(records.values(), task)
        for name, run in scored.items():
            if baseline is not None and name != baseline:
                records[name] |= {"baseline": baseline} | _differences(scored[baseline], run, members, paths, seed)
        table += records.values()
    return table


def episode_table(
    runs: Runs,
    episodes: Sequence[Episode],
    houses: Mapping[str, House],
    *,
    scores: Sequence[str] | None = None,
    spl_length: SplLength = "shortest",
    partial: bool = False,
) -> list[Record]:
    """Give a record for each episode of each seed of each run. The arguments are those of ``score_table``.

    Returns:
        Records with ``task``, ``run``, ``seed`` (its position, from 0), ``instr_id``, each property that ``by`` can
        name, ``steps``, ``pre_explored``, ``unanswered``, the scores that were measured, and ``instruction``.
    """
    episodes, aligned = _aligned(runs, episodes, partial)
    task = get_task(episodes[0].item.task)
    scored = {name: _score(name, seeds, episodes, houses, scores, spl_length) for name, seeds in aligned.items()}
    properties, table = properties_of(episodes, houses), []
    for name, run in scored.items():
        for seed, walks in enumerate(run.walks):
            columns = {score: values[seed].tolist() for score, values in run.scores.items()}
            table += [
                {"task": task.name, "run": name, "seed": seed, "instr_id": episode.instr_id, **properties[at]}
                | {"steps": len(walk.viewpoints) - 1, "pre_explored": walk.pre_explored, "unanswered": walk.unanswered}
                | {score: column[at] for score, column in columns.items()}
                | {"instruction": episode.instruction.text}
                for at, (episode, walk) in enumerate(zip(episodes, walks, strict=True))
            ]
    return table


def _aligned(
    runs: Runs, episodes: Sequence[Episode], partial: bool
) -> tuple[list[Episode], dict[str, list[list[Trajectory]]]]:
    """Give the episodes that every seed of every run has, and each seed's trajectories for them."""
    if not runs:
        raise InputError("A table needs at least one run.")
    by_id = {}
    for name, run in runs.items():
        seeds: Sequence[Any] = [run] if not run or isinstance(run[0], Trajectory) else run
        with _naming(name):
            matched = [match(walks, episodes, partial) for walks in seeds]
        by_id[name] = [{walk.instr_id: walk for walk, _ in pairs} for pairs in matched]
    every = [seed for seeds in by_id.values() for seed in seeds]
    shared = [episode for episode in episodes if all(episode.instr_id in seed for seed in every)]
    if not shared:
        raise InputError("The runs have no episode in common, so they cannot be compared.")
    if len(shared) < len(episodes):
        say(f"Scoring the {len(shared):,} of {len(episodes):,} episodes that every run has.")
    return shared, {name: [[seed[one.instr_id] for one in shared] for seed in seeds] for name, seeds in by_id.items()}


def _score(
    run: str,
    seeds: list[list[Trajectory]],
    episodes: Sequence[Episode],
    houses: Mapping[str, House],
    wanted: Sequence[str] | None,
    spl_length: SplLength,
) -> _Run:
    task = get_task(episodes[0].item.task)
    if unknown := [name for name in wanted or () if name not in task.score_names]:
        raise InputError(f"{task.title} has no score {some(unknown)}. It has {', '.join(task.score_names)}.")
    with _naming(run):
        rows = [score_each(walks, episodes, houses, spl_length) for walks in seeds]
    # A mean over some of the seeds would pass for one over all of them.
    measured = [name for name in wanted or task.score_names if all(name in seed[0] for seed in rows)]
    return _Run(seeds, {name: np.array([[row[name] for row in seed] for seed in rows], float) for name in measured})


@contextmanager
def _naming(run: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{run}: {error}") from None


def _means(run: _Run, members: list[int]) -> Record:
    record: Record = {}
    if marked := sum(any(walks[member].pre_explored for walks in run.walks) for member in members):
        record["pre_explored"] = marked
    if unanswered := sum(walks[member].unanswered for walks in run.walks for member in members):
        record["unanswered"] = unanswered
    for name, values in run.scores.items():
        seeds = values[:, members].mean(axis=1)
        record[name] = float(seeds.mean())
        if len(seeds) > 1:
            record[f"{name}_std"] = float(seeds.std(ddof=1))
    return record


def _mark_best(records: Collection[Record], task: Task) -> None:
    """Rank the runs that did not train in these houses, wherever two or more have a score."""
    for name in task.score_names:
        ranked = [record for record in records if name in record and "pre_explored" not in record]
        if len(ranked) > 1:
            best = (min if name in task.lower_is_better else max)(record[name] for record in ranked)
            for record in ranked:
                record[f"{name}_best"] = math.isclose(record[name], best)


def _differences(baseline: _Run, run: _Run, members: list[int], paths: list[Any], seed: int) -> Record:
    names = [name for name in run.scores if name in baseline.scores]
    if not names:
        return {}
    a, b = (np.stack([side.scores[name][:, members] for name in names], axis=-1) for side in (baseline, run))
    fields = ("difference", "low", "high") if len(set(paths)) >= FEWEST_PATHS else ("difference",)
    found = paired_bootstrap(a, b, names, seed, paths)
    return {f"{name}_{field}": getattr(found[name], field) for name in names for field in fields}
