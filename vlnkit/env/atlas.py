"""Many houses in one set of tables, so that a whole batch is looked up at once."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from vlnkit.world.house import House, Sightlines


class Edges(NamedTuple):
    """Directed edges: the neighbour's row in its house, the view that shows it, its direction and its distance."""

    neighbour: np.ndarray
    view: np.ndarray
    heading: np.ndarray
    elevation: np.ndarray
    length: np.ndarray


PADDING = Edges(np.array([-1]), np.array([0]), np.zeros(1), np.zeros(1), np.zeros(1))
_listed: WeakKeyDictionary[House, tuple[np.ndarray, Edges]] = WeakKeyDictionary()


class Atlas:
    """The viewpoints of some houses, numbered one house after another. Such a number is a *place*.

    Attributes:
        houses: The houses by name, each once.
        positions: Where each place is, as an agent senses it, ``[places, 3]``.
        degrees: How many candidates each place has, ``[places]``.
        edges: All places' candidates in turn, and then one entry of padding.
        first_edges: The row of ``edges`` at which each place's candidates begin, ``[places]``.
    """

    def __init__(self, houses: Iterable[House]) -> None:
        self.houses = {house.name: house for house in houses}
        distinct = list(self.houses.values())
        self._first_places = dict(zip(self.houses, accumulate(map(len, distinct), initial=0), strict=False))
        degrees, edges = zip(*map(_edges_of, distinct), strict=True)
        self.positions = np.concatenate([house.sensed_positions for house in distinct])
        self.degrees = np.concatenate(degrees)
        self.edges = Edges(*map(np.concatenate, zip(*edges, PADDING, strict=True)))
        self.first_edges = self.degrees.cumsum() - self.degrees
        columns = np.arange(self.degrees.max())
        self._edges_at = np.where(columns < self.degrees[:, None], self.first_edges[:, None] + columns, -1)

    def first_places(self, scans: Sequence[str]) -> np.ndarray:
        """Give the place of each house's row 0. Adding a row gives that viewpoint's place."""
        return np.array([self._first_places[scan] for scan in scans], int)

    def edges_at(self, places: np.ndarray) -> np.ndarray:
        """Give the rows of ``edges`` that leave each place, in DUET's order, ``[places, most candidates]``."""
        return self._edges_at.take(places, axis=0)[:, : max(self.degrees[places].tolist(), default=0)]

    def sightlines(self, places: np.ndarray) -> Sightlines:
        """Give the candidates at each place, ``[places, most candidates]``. On padding ``neighbour`` is -1."""
        rows, edges = self.edges_at(places), self.edges
        return Sightlines(edges.neighbour[rows], edges.view[rows], edges.heading[rows], edges.elevation[rows])


def _edges_of(house: House) -> tuple[np.ndarray, Edges]:
    if house not in _listed:
        real = house.sightlines.neighbour >= 0
        neighbour, view, heading, elevation = (table[real] for table in house.sightlines)
        length = np.linalg.norm(house.sensed_positions[neighbour] - house.sensed_positions[real.nonzero()[0]], axis=1)
        _listed[house] = real.sum(axis=1), Edges(neighbour, view, heading, elevation, length)
    return _listed[house]
