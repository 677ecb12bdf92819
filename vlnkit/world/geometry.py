"""Directions and the 36 views of a panorama.

Metres and radians, z up. Heading 0 looks along +y and grows clockwise. View ``i`` has heading ``30 * (i % 12)``
degrees and elevation ``30 * (i // 12 - 1)`` degrees.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

Size = tuple[int, int]  # width and height

COLUMNS = 12
ROWS = 3
VIEWS = ROWS * COLUMNS
VIEW_ANGLE = math.radians(30)
VIEW_SIZE = VIEW_WIDTH, VIEW_HEIGHT = 640, 480
VERTICAL_FIELD = math.radians(60)
FOCAL_LENGTH = VIEW_HEIGHT / 2 / math.tan(VERTICAL_FIELD / 2)  # in pixels
LEVEL_VIEWS = slice(COLUMNS, 2 * COLUMNS)

VIEW_HEADINGS = np.arange(VIEWS) % COLUMNS * VIEW_ANGLE
VIEW_ELEVATIONS = (np.arange(VIEWS) // COLUMNS - 1) * VIEW_ANGLE


def wrap(angle: ArrayLike) -> np.ndarray:
    """Move angles by whole turns into [-pi, pi)."""
    return (np.asarray(angle) + math.pi) % math.tau - math.pi


def direction(offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give the heading and elevation of offsets ``[..., 3]``."""
    x, y, z = offset[..., 0], offset[..., 1], offset[..., 2]
    return np.arctan2(x, y), np.arctan2(z, np.hypot(x, y))


def nearest_view(heading: ArrayLike, elevation: ArrayLike = 0.0) -> np.ndarray:
    """Give the index of the view whose centre is nearest to a direction."""
    column = np.floor(np.asarray(heading) % math.tau / VIEW_ANGLE + 0.5).astype(int) % COLUMNS
    row = 1 + np.greater(elevation, VIEW_ANGLE / 2) - np.less(elevation, -VIEW_ANGLE / 2)
    return row * COLUMNS + column


def angle_features(heading: np.ndarray, elevation: np.ndarray, facing: np.ndarray) -> np.ndarray:
    """Give the sine and cosine of heading and of elevation, relative to the view ``facing``, ``[..., 4]``."""
    turn, tilt = heading - VIEW_HEADINGS[facing], elevation - VIEW_ELEVATIONS[facing]
    return np.stack([np.sin(turn), np.cos(turn), np.sin(tilt), np.cos(tilt)], axis=-1)


def level_camera(heading: float) -> np.ndarray:
    """Give the rotation of a level camera: its columns point to the right, down and along ``heading``."""
    sin, cos = math.sin(heading), math.cos(heading)
    return np.array([[cos, 0, sin], [-sin, 0, cos], [0, -1, 0]])


def pixel_direction(view: int, x: float, y: float) -> tuple[float, float]:
    """Give the absolute heading and elevation of a pixel in a 640x480 view."""
    right, up = x - VIEW_WIDTH / 2, VIEW_HEIGHT / 2 - y
    sin, cos = math.sin(VIEW_ELEVATIONS[view]), math.cos(VIEW_ELEVATIONS[view])
    heading, elevation = direction(np.array([right, FOCAL_LENGTH * cos - up * sin, FOCAL_LENGTH * sin + up * cos]))
    return float((heading + VIEW_HEADINGS[view]) % math.tau), float(elevation)
