import math

import numpy as np
import pytest

from vlnkit.world.geometry import angle_features, nearest_view, pixel_direction


@pytest.mark.parametrize(("degrees", "view"), [(0, 12), (14.9, 12), (15.1, 13), (346, 12), (-16, 23), (390, 13)])
def test_a_heading_rounds_to_the_nearest_level_view(degrees, view):
    assert nearest_view(math.radians(degrees)) == view


def test_angles_are_relative_to_the_heading_and_the_elevation_faced():
    # View 3 looks east and 30 degrees down, so south on the horizon is a right turn and 30 degrees up.
    features = angle_features(np.array(math.pi), np.array(0.0), np.array(3))
    assert features == pytest.approx([1, 0, 0.5, math.sqrt(3) / 2])


def test_pixel_directions_span_the_field_of_view():
    assert np.degrees(pixel_direction(27, 320, 240)) == pytest.approx([90, 30])
    assert np.degrees(pixel_direction(12, 320, 0)) == pytest.approx([0, 30])
    assert pixel_direction(12, 0, 240)[0] == pytest.approx(math.tau - math.atan(4 / 3 * math.tan(math.pi / 6)))
