import numpy as np
import pytest

from vlnkit.env.waypoints import next_waypoint
from vlnkit.world import House

# a - b - c - d
#     |   |
#     e - f
PLACES = {"a": (0, 0, 0), "b": (2, 0, 0), "c": (4, 0, 0), "d": (6, 0, 0), "e": (2, -2, 0), "f": (4, -2, 0)}


@pytest.mark.parametrize(
    ("path", "walked", "expected"),
    [
        ("abcdcb", "ab", "c"),  # at the goal, but not yet at the end
        ("abcdcb", "abcdc", "b"),
        ("abcdcb", "abcdcb", "b"),  # stop
        ("abcdcb", "abe", "c"),  # back to the path, although the goal is nearer
        ("abcd", "abefc", "d"),  # a way round is not undone
        ("abc", "abcd", "c"),  # too far
        ("abbc", "ab", "c"),  # a turn on the spot
    ],
)
def test_the_next_waypoint(path, walked, expected):
    positions = np.array([*PLACES.values()], float)
    house = House("flat", [*PLACES], positions, np.linalg.norm(positions[:, None] - positions, axis=2) == 2)
    assert house.viewpoints[next_waypoint(house, house.rows(path, ""), house.rows(walked, ""))] == expected
