"""Leading an agent along a path that may loop. Like every expert, this reads the answer."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from vlnkit.world.house import House


def next_waypoint(house: House, path: Sequence[int], walked: Sequence[int]) -> int:
    """Give the viewpoint of a path to head for next. It is the one where the agent stands if it should stop.

    The agent has done the beginning of the path that dynamic time warping matches best with its walk. So an agent
    on the path is led through every loop, and one that left it is led back to it and not straight to its end.

    Args:
        house: Where the agent walks.
        path: The annotated path, as rows of the house.
        walked: Where the agent has been, in order and as rows, ending where it stands.
    """
    path = [row for row, _ in groupby(path)]
    costs = house.distances[np.ix_(walked, path)]
    totals = costs[0].cumsum()
    for row in costs[1:]:
        # Each total is the best way to enter this row at or before its column, plus the costs from there on.
        entries, along = np.minimum(totals, np.append(np.inf, totals[:-1])) + row, row.cumsum()
        totals = along + np.minimum.accumulate(entries - along)
    ahead = [row for row in path[totals.argmin() + 1 :] if row != walked[-1]]
    return ahead[0] if ahead else path[-1]
