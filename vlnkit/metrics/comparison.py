"""Whether one model scores higher than another, by a paired bootstrap."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from vlnkit.errors import InputError, some
from vlnkit.metrics.instructions import tokenized_corpus
from vlnkit.metrics.navigation import match, pre_exploration, score_each
from vlnkit.tasks import SplLength
from vlnkit.world.episode import Episode, Trajectory
from vlnkit.world.house import House

RESAMPLES, CONFIDENCE = 10_000, 0.95
DRAWS_AT_ONCE = 200_000  # so that they stay in the processor's cache


class Difference(NamedTuple):
    """One score of two sides.

    Attributes:
        difference: ``b - a``. Its 95% interval runs from ``low`` to ``high``. They are None if all episodes share
            one path, which leaves nothing to redraw.
        a_std: The sample standard deviation of A's runs. None for one run.
    """

    a: float
    b: float
    difference: float
    low: float | None
    high: float | None
    a_std: float | None
    b_std: float | None

    @property
    def leaves_out_zero(self) -> bool:
        """Whether there is an interval, and it lies on one side of 0."""
        return self.low is not None and self.high is not None and (self.low > 0 or self.high < 0)


@dataclass(frozen=True)
class Comparison:
    """Each score's ``Difference``, over ``episodes`` of which ``pre_explored`` are marked in some run."""

    episodes: int
    scores: dict[str, Difference]
    pre_explored: int = 0

    def flat(self) -> dict[str, float]:
        """Give the counts, and every figure under ``<field>/<score>``, such as ``difference/sr``."""
        figures = {
            f"{field}/{name}": value
            for name, score in self.scores.items()
            for field, value in score._asdict().items()
            if value is not None
        }
        return {"episodes": self.episodes, **figures} | (
            {"pre_explored": self.pre_explored} if self.pre_explored else {}
        )

    def table(self, decimals: int = 2) -> str:
        """Give a row for each score. A star marks an interval that leaves out 0."""

        def side(mean: float, spread: float | None) -> str:
            return f"{mean:.{decimals}f}" + ("" if spread is None else f" +- {spread:.{decimals}f}")

        rows = [["", "A", "B", "B - A", f"{CONFIDENCE:.0%} interval", ""]]
        for name, score in self.scores.items():
            interval = "none" if score.low is None else f"{score.low:+.{decimals}f} to {score.high:+.{decimals}f}"
            sides = side(score.a, score.a_std), side(score.b, score.b_std)
            rows.append([name, *sides, f"{score.difference:+.{decimals}f}", interval, "*" * score.leaves_out_zero])
        widths = [max(map(len, column)) + 2 for column in zip(*rows, strict=True)]
        lines = [name.ljust(widths[0]) + "".join(map(str.rjust, cells, widths[1:])) for name, *cells in rows]
        counts = [f"{name} {count}" for name, count in self.flat().items() if "/" not in name]
        return "\n".join(line.rstrip() for line in lines + counts)

    def __str__(self) -> str:
        return self.table()


def compare_trajectories(
    a: Sequence[Trajectory] | Sequence[Sequence[Trajectory]],
    b: Sequence[Trajectory] | Sequence[Sequence[Trajectory]],
    episodes: Sequence[Episode],
    houses: Mapping[str, House],
    spl_length: SplLength = "shortest",
    seed: int = 0,
    partial: bool = False,
) -> Comparison:
    """Compare two agents on the same episodes, in any order: all of ``episodes``, or with ``partial`` some.

    A side is one run's trajectories, or a list of runs (such as seeds), whose scores are averaged in each episode.
    """
    sides = [[sorted(run, key=lambda walk: walk.instr_id) for run in _runs(side, Trajectory)] for side in (a, b)]
    first, *others = ([walk.instr_id for walk in run] for side in sides for run in side)
    if unlike := next((ids for ids in others if ids != first), None):
        odd = some(sorted(set(first) ^ set(unlike))) or "a repeated one"
        raise InputError(f"A paired comparison needs the same episodes in every run, but they differ in {odd}.")
    pairs = match(sides[0][0], episodes, partial)
    rows = [[score_each(run, episodes, houses, spl_length) for run in side] for side in sides]
    names = [name for name in rows[0][0][0] if all(name in run[0] for side in rows for run in side)]
    values = [np.array([[[row[name] for name in names] for row in run] for run in side]) for side in rows]
    marked = {walk.instr_id for side in sides for run in side for walk in run if walk.pre_explored}
    scores = paired_bootstrap(values[0], values[1], names, seed, [episode.item.route for _, episode in pairs])
    return Comparison(len(first), scores, **pre_exploration(len(marked), len(first)))


def compare_instructions(
    a: Sequence[str] | Sequence[Sequence[str]],
    b: Sequence[str] | Sequence[Sequence[str]],
    references: Sequence[Sequence[str]],
    seed: int = 0,
    paths: Sequence[Hashable] | None = None,
) -> Comparison:
    """Compare two speakers by the scores that are means over items: ROUGE-L and CIDEr.

    A side is one run's raw sentences, in the order of ``references``, or a list of runs. ``paths`` names each
    item's path, such as by ``item.route``, where several items share one.
    """
    corpora = ((tokenized_corpus(run, references, ["cider"]) for run in _runs(side, str)) for side in (a, b))
    values = [np.array([np.stack([run.rouge_l(), run.cider()], axis=1) for run in side]) for side in corpora]
    return Comparison(len(references), paired_bootstrap(values[0], values[1], ["rouge_l", "cider"], seed, paths))


def paired_bootstrap(
    a: np.ndarray, b: np.ndarray, names: Sequence[str], seed: int = 0, groups: Sequence[Hashable] | None = None
) -> dict[str, Difference]:
    """Give percentile intervals from redrawing whole groups of episodes, such as those that share a path.

    Each side's scores are ``[runs, episodes, names]``. ``groups`` names each episode's; by default each is its own.
    """
    gaps, random = b.mean(axis=0) - a.mean(axis=0), np.random.default_rng(seed)
    numbers: dict[Hashable, int] = {}
    owners = [numbers.setdefault(name, len(numbers)) for name in (range(len(gaps)) if groups is None else groups)]
    size, means = len(numbers), []
    totals = np.zeros((size, len(names) + 1))  # each group's summed gaps, and its number of episodes
    np.add.at(totals, owners, np.column_stack([gaps, np.ones(len(gaps))]))
    step = max(1, DRAWS_AT_ONCE // size)
    for done in range(0, RESAMPLES, step):
        draws = random.integers(size, size=(min(step, RESAMPLES - done), size))
        drawn = np.array([np.bincount(draw, minlength=size) for draw in draws], float) @ totals
        means.append(drawn[:, :-1] / drawn[:, -1:])
    low, high = np.quantile(np.concatenate(means), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2], axis=0)
    if size == 1:
        low = high = np.full(len(names), None)
    runs = [side.mean(axis=1) for side in (a, b)]
    spreads = [side.std(axis=0, ddof=1).tolist() if len(side) > 1 else [None] * len(names) for side in runs]
    columns = [column.tolist() for column in (*(side.mean(axis=0) for side in runs), gaps.mean(axis=0), low, high)]
    return {name: Difference(*row) for name, *row in zip(names, *columns, *spreads, strict=True)}


def _runs(side: Sequence[Any], kind: type) -> Sequence[Any]:
    runs = [side] if not len(side) or isinstance(side[0], kind) else side
    if not all(map(len, runs)):
        raise InputError("A run to compare is empty.")
    return runs
