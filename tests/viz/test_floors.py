import numpy as np
import pytest

from tests.world.drawn import flat
from vlnkit.files import DataRoot
from vlnkit.world.floors import floors_of


@pytest.mark.parametrize(
    ("heights", "floors"),
    [
        ([1.5], [0]),
        ([1.5, 1.4, 0.7, 1.6], [0, 0, 0, 0]),  # a sunken lounge
        ([4.5, 4.5, 3.9, 3.3, 2.7, 2.1, 1.5, 1.5, 1.5, -1.5, -1.4], [2, 2, 2, 2, 1, 1, 1, 1, 1, 0, 0]),  # and a cellar
        ([1.5, 1.5, 4.0], [0, 0, 0]),  # a lone viewpoint up a stair
    ],
)
def test_floors_are_counted_from_the_bottom_and_stairs_go_to_the_nearest(heights, floors):
    house = flat({str(row): (row, 0, height) for row, height in enumerate(heights)}, ())
    assert floors_of(house).tolist() == floors


def test_level_edges_of_the_real_houses_stay_on_one_floor(real_root):
    houses, split = DataRoot(real_root).houses, []
    for house in map(houses.__getitem__, houses.names()):
        edges = np.argwhere(house.adjacent)
        level = edges[np.ptp(house.positions[edges, 2], axis=1) < 0.1]
        split += (np.ptp(floors_of(house)[level], axis=1) > 0).tolist()
    assert np.mean(split) < 0.001
    assert floors_of(houses["17DRP5sb8fy"]).max() == 0 < floors_of(houses["2azQ1b91cZZ"]).max()
