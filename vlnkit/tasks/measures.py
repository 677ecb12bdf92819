"""The measurements from which the tasks make their scores."""

import math
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise
from typing import Literal

import numpy as np

from vlnkit.world.episode import Episode, Trajectory
from vlnkit.world.house import House

SUCCESS_RADIUS = 3.0  # metres
SplLength = Literal["shortest", "annotated"]


class Walk:
    """A trajectory beside the item that it answers. Distances are the shortest along edges, in metres.

    Attributes:
        trajectory: What the agent did.
        item: What it was asked.
        house: Where.
        walked: The house's rows that it passed, with turns on the spot merged.
        reference: The rows of the annotated path.
        length: How far it walked.
    """

    def __init__(self, trajectory: Trajectory, episode: Episode, house: House, spl_length: SplLength) -> None:
        self.trajectory, self.item, self.house, self.spl_length = trajectory, episode.item, house, spl_length
        self.walked = [row for row, _ in groupby(episode.trace(trajectory.viewpoints, house))]
        self.reference = house.rows(self.item.path, f"Item {self.item.id}")
        self.length = self._length_of(self.walked)

    def distance(self, here: str, places: Iterable[str]) -> float:
        """Give the distance from a viewpoint to the nearest of some others."""
        return float(self.house.distances[self.house.index(here), [*map(self.house.index, places)]].min())

    def efficiency(self, ideal: float | None = None) -> float:
        """Give the factor that turns success into SPL. By default ``spl_length`` decides the ideal length."""
        if ideal is None:
            shortest = self.house.distances[self.reference[0], self.reference[-1]]
            ideal = self._length_of(self.reference) if self.spl_length == "annotated" else shortest
        return float(ideal / self.length) if self.length > ideal else 1.0

    def arrival(self, goal: str | None = None, ideal: float | None = None) -> dict[str, float]:
        """Give ``tl`` and ``ne``, and ``osr``, ``sr`` and ``spl`` in percent. By default the goal is the path's end."""
        distances, end = self.house.distances, self.reference[-1]
        aim = end if goal is None else self.house.index(goal)
        nearest = min(self.walked, key=lambda row: distances[row, end])
        error = float(distances[self.walked[-1], aim])
        oracle, success = (100.0 * (miss < SUCCESS_RADIUS) for miss in (float(distances[nearest, aim]), error))
        return {"tl": self.length, "ne": error, "osr": oracle, "sr": success, "spl": success * self.efficiency(ideal)}

    def fidelity(self, success: bool) -> dict[str, float]:
        """Give ``ndtw``, ``sdtw`` and ``cls`` in percent: how closely the walk follows the annotated path."""
        to_path, count = self.house.distances[:, self.reference], len(self.reference)
        totals = None
        for row in self.walked:
            totals = extend_warping(totals, to_path[row])
        assert totals is not None
        ndtw = 100 * math.exp(-totals[-1] / (SUCCESS_RADIUS * count))
        coverage = float(np.exp(to_path[list(set(self.walked))].min(axis=0) / -SUCCESS_RADIUS).sum()) / count
        expected = coverage * self._length_of(self.reference)
        fit = expected / (expected + abs(expected - self.length)) if expected or self.length else 1.0
        return {"ndtw": ndtw, "sdtw": success * ndtw, "cls": 100 * coverage * fit}

    def _length_of(self, rows: Sequence[int]) -> float:
        distances = self.house.distances
        return float(sum(distances[step] for step in pairwise(rows)))


def extend_warping(above: np.ndarray | None, costs: np.ndarray) -> np.ndarray:
    """Add a point of a walk to dynamic time warping, one row of whose table is all that is kept.

    Args:
        above: What this gave for the point before, or None at the start.
        costs: The distance from the point to each point of the path, ``[..., path]``.

    Returns:
        The least cost of aligning the walk so far with the path up to each of its points, ``[..., path]``.
    """
    along = costs.cumsum(axis=-1)
    if above is None:
        return along
    # An alignment enters this row at some point of the path, from above or diagonally, and then runs along it.
    entering = above.copy()
    entering[..., 1:] = np.minimum(above[..., 1:], above[..., :-1]) - along[..., :-1]
    return along + np.minimum.accumulate(entering, axis=-1)
