"""Leading an agent along a path that may loop. Like every expert, this reads the answer."""

from collections.abc import Sequence
from functools import reduce
from itertools import groupby

import numpy as np

from vlnkit.tasks.measures import extend_warping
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
    first, *later = house.distances[np.ix_(walked, path)]
    totals = reduce(extend_warping, later, extend_warping(None, first))
    ahead = [row for row in path[totals.argmin() + 1 :] if row != walked[-1]]
    return ahead[0] if ahead else path[-1]
