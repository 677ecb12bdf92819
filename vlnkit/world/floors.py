"""Tell a house's floors from its viewpoints' heights, since connectivity files do not name them."""

import numpy as np

from vlnkit.world.house import House

LEVEL = 0.3  # metres within which two cameras stand at one height
LOWEST_STOREY = 2.0  # metres


def floors_of(house: House) -> np.ndarray:
    """Give each viewpoint's floor, counted from 0 at the bottom. A stair belongs to the nearest floor.

    The commonest height is a floor. So, in turn, is the commonest that lies a storey from all floors found so far.
    """
    heights = house.positions[:, 2]
    gaps = np.abs(heights[:, None] - heights)
    support = (gaps < LEVEL).sum(axis=1)
    levels = []
    while support.any():
        commonest = support.argmax()
        levels.append(heights[commonest])
        support[gaps[commonest] < LOWEST_STOREY] = 0
    return np.abs(heights[:, None] - np.sort(levels)).argmin(axis=1)
