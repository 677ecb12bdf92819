"""Tell a house's floors from its viewpoints' heights, since connectivity files do not name them."""

from functools import lru_cache

import numpy as np

from vlnkit.world.house import House

# Trained speakers have learnt the floors that these give, so a change here changes what they say.
LEVEL = 0.5  # metres within which two cameras stand at one height
LOWEST_STOREY = 2.1  # metres
FEWEST_VIEWPOINTS = 2  # a lone one is more likely on a stair


@lru_cache(maxsize=1024)
def floors_of(house: House) -> np.ndarray:
    """Give each viewpoint's floor, counted from 0 at the bottom. A stair belongs to the nearest floor.

    The commonest height is a floor. So, in turn, is the commonest of those that lie a storey from all floors so far.
    """
    heights, levels = house.positions[:, 2], list[float]()
    while len(heights):
        sharing = (abs(heights[:, None] - heights) < LEVEL).sum(axis=1)
        if levels and sharing.max() < FEWEST_VIEWPOINTS:
            break
        levels.append(heights[sharing.argmax()])
        heights = heights[abs(heights - levels[-1]) > LOWEST_STOREY]
    floors = abs(house.positions[:, 2:] - np.sort(levels)).argmin(axis=1)
    floors.flags.writeable = False  # it is shared between callers
    return floors
