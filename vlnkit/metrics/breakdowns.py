"""The properties of an episode by which a table can be broken down."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from vlnkit.errors import InputError
from vlnkit.world.episode import Episode
from vlnkit.world.floors import floors_of
from vlnkit.world.house import House

QUARTILES = (0.25, 0.5, 0.75)


class Breakdown(NamedTuple):
    """A property's heading in a table, and whether its values are put into ranges unless edges are given."""

    heading: str
    ranged: bool = False


BREAKDOWNS = {
    "house": Breakdown("House"),
    "path_length": Breakdown("Path length (m)", ranged=True),
    "instruction_length": Breakdown("Words", ranged=True),
    "floors_changed": Breakdown("Floors changed"),
    "language": Breakdown("Language"),
}


def properties_of(episodes: Sequence[Episode], houses: Mapping[str, House]) -> list[dict[str, Any]]:
    """Give each episode's value for every key of ``BREAKDOWNS``. Lengths and floors are the annotated path's."""
    floors: Callable[[str], list[int]] = cache(lambda scan: floors_of(houses[scan]).tolist())

    @cache
    def measure(scan: str, path: tuple[str, ...]) -> tuple[float, int]:
        hops, floor = list(pairwise(houses[scan].rows(path, "The annotated path"))), floors(scan)
        return float(sum(houses[scan].distances[hop] for hop in hops)), sum(abs(floor[a] - floor[b]) for a, b in hops)

    def properties(episode: Episode) -> dict[str, Any]:
        item, text = episode.item, episode.instruction.text
        metres, changes = measure(item.scan, item.path)
        return {
            "house": item.scan,
            "path_length": metres,
            "instruction_length": None if text is None else len(text.split()),
            "floors_changed": changes,
            "language": item.language,
        }

    return [properties(episode) for episode in episodes]


def break_down(
    episodes: Sequence[Episode], houses: Mapping[str, House], by: str, edges: Sequence[float] | None = None
) -> dict[str, list[int]]:
    """Give each group's name and the positions of its episodes, in the order of the property's values."""
    if by not in BREAKDOWNS:
        raise InputError(f"Scores cannot be broken down by {by}. Choose from {', '.join(BREAKDOWNS)}.")
    values = [properties[by] for properties in properties_of(episodes, houses)]
    if None in values:
        raise InputError(f"The annotations do not give the {by} of episode {episodes[values.index(None)].instr_id}.")
    if edges is None and BREAKDOWNS[by].ranged:
        edges = np.unique(np.quantile(values, QUARTILES).round()).tolist()
    if edges is not None:
        if isinstance(values[0], str):
            raise InputError(f"Edges divide numbers into ranges, so they do not apply to the {by}.")
        if not (len(edges) and np.isfinite(edges).all() and (np.diff(edges) > 0).all()):
            raise InputError(f"The edges must be finite numbers in rising order, not {list(edges)}.")
        values = [bisect_right(edges, value) for value in values]
    groups = defaultdict(list)
    for position, value in enumerate(values):
        groups[value].append(position)
    return {str(value) if edges is None else _ranges(edges)[value]: groups[value] for value in sorted(groups)}


def _ranges(edges: Sequence[float]) -> list[str]:
    between = [f"{low:g} to under {high:g}" for low, high in pairwise(edges)]
    return [f"under {edges[0]:g}", *between, f"{edges[-1]:g} or more"]
