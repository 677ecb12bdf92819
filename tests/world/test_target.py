import math

import numpy as np
import pytest

from vlnkit.world import Box, Target

SQUARE = Box((1.0, 0.0), ((0.8, 0.2), (1.2, 0.2), (1.2, -0.2), (0.8, -0.2)))
DIAMOND = Box((1.0, 0.0), ((1.0, 0.2), (1.2, 0.0), (1.0, -0.2), (0.8, 0.0)))


@pytest.mark.parametrize(
    ("box", "point", "inside"),
    [
        (SQUARE, (1.15, 0.15), True),
        (SQUARE, (1.15 + math.tau, 0.15), True),
        (SQUARE, (1.25, 0.0), False),
        (SQUARE, (1.0, 0.25), False),
        (SQUARE, (1.2, 0.0), False),  # on the outline
        (SQUARE, (0.8, 0.2), False),
        (DIAMOND, (1.15, 0.15), False),
        (DIAMOND, (1.15, 0.0), True),  # level with two corners
        (DIAMOND, (0.5, 0.0), False),
    ],
)
def test_a_box_is_a_polygon_without_its_outline(box, point, inside):
    assert box.contains(point) is inside


@pytest.mark.parametrize("left", [-0.2, math.tau - 0.2])
def test_a_box_across_heading_zero_holds_both_sides_and_not_the_rest_of_the_circle(left):
    box = Box((0.0, 0.0), ((left, 0.2), (0.2, 0.2), (0.2, -0.2), (left, -0.2)))
    assert [box.contains((heading, 0.0)) for heading in (0.1, 6.2, 0.3, 3.0, 3.2, 6.0)] == [True, True] + [False] * 4


def test_without_labels_the_target_is_the_object_in_its_box_nearest_to_the_centre():
    target = Target(("a",), boxes={"a": SQUARE})
    assert target.find("a", ["7", "8", "9"], np.array([(1.15, 0.15), (1.05, 0.0), (2.0, 0.0)])) == 1
    assert target.find("a", ["9"], np.array([(2.0, 0.0)])) is None
    assert target.find("a", [], np.empty((0, 2))) is None


@pytest.mark.parametrize(("row", "found"), [(1, 1), (None, None), (2, None)])
def test_duets_label_comes_before_the_box(row, found):
    target = Target(("a",), boxes={"a": SQUARE}, rows={"a": row})
    assert target.find("a", ["7", "8"], np.array([(1.0, 0.0), (3.0, 0.0)])) == found


def test_a_reverie_target_is_found_by_id_where_it_is_visible():
    target, directions = Target(("a",), id="8"), np.zeros((2, 2))
    assert target.find("a", ["7", "8"], directions) == 1
    assert target.find("a", ["7", "9"], directions) is None
    assert target.find("b", ["7", "8"], directions) is None
