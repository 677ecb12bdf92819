"""What a camera, a detector and a captioner would make of generated houses."""

import math
from typing import Any

import numpy as np

from vlnkit.demo.homes import OBJECT_NAMES, ROOM_TYPES, Home, Thing
from vlnkit.world import geometry
from vlnkit.world.geometry import COLUMNS, VIEWS

NOISE = 0.2
OBJECT_WEIGHT = 0.5  # an object fills less of a view than its room does
OBJECT_SIZE = 0.5  # metres


class Camera:
    """Features that are a fixed random code for each room type and object name, plus noise.

    Args:
        width: Columns of features.
        logits: Columns of noise that follow them, where real files have class logits.
    """

    def __init__(self, width: int, logits: int, random: np.random.Generator) -> None:
        self.codes = {name: random.normal(size=width) for name in (*ROOM_TYPES, *OBJECT_NAMES)}
        self.logits, self.random = logits, random

    def views(self, home: Home, viewpoint: str) -> np.ndarray:
        """Give a panorama's features, ``[36, width + logits]``."""
        features = np.array([self.codes[room] for room in rooms_in_view(home, viewpoint)])
        for thing in home.things[viewpoint]:
            features[thing.view] += OBJECT_WEIGHT * self.codes[thing.name]
        return self._develop(features)

    def objects(self, things: list[Thing]) -> np.ndarray:
        """Give objects' features, ``[objects, width + logits]``."""
        return self._develop(np.array([self.codes[thing.name] for thing in things]))

    def _develop(self, features: np.ndarray) -> np.ndarray:
        noisy = features + NOISE * self.random.normal(size=features.shape)
        return np.hstack([noisy, self.random.normal(size=(len(features), self.logits))]).astype(np.float32)


def rooms_in_view(home: Home, viewpoint: str) -> list[str]:
    """Give the room that each view shows: the one beyond a door, or else the viewpoint's own."""
    own = home.rooms[viewpoint]
    doors = [candidate for candidate in home.house.candidates(viewpoint) if home.rooms[candidate.viewpoint] != own]
    beyond = {door.view_index % COLUMNS: home.rooms[door.viewpoint] for door in doors}
    return [beyond.get(view % COLUMNS, own) for view in range(VIEWS)]


def names_in_view(home: Home, viewpoint: str) -> list[list[str]]:
    """Give each view's object list. An object also shows in the views beside its own."""
    lists: list[list[str]] = [[] for _ in range(VIEWS)]
    for thing in home.things[viewpoint]:
        row, column = divmod(thing.view, COLUMNS)
        for turn in (-1, 0, 1):
            lists[row * COLUMNS + (column + turn) % COLUMNS].append(thing.name)
    return lists


def pixel_box(thing: Thing) -> list[int]:
    """Give an object's approximate ``x, y, w, h`` in its view."""
    turn = float(geometry.wrap(thing.heading - geometry.VIEW_HEADINGS[thing.view]))
    tilt = thing.elevation - geometry.VIEW_ELEVATIONS[thing.view]
    x = geometry.VIEW_WIDTH / 2 + geometry.FOCAL_LENGTH * math.tan(turn)
    y = geometry.VIEW_HEIGHT / 2 - geometry.FOCAL_LENGTH * math.tan(tilt)
    side = min(geometry.FOCAL_LENGTH * OBJECT_SIZE / thing.distance, geometry.VIEW_HEIGHT / 2)
    return [max(0, round(value)) for value in (x - side / 2, y - side / 2, side, side)]


def pixel_corners(thing: Thing) -> list[int]:
    """Give the same box as ``x1, y1, x2, y2``."""
    x, y, width, height = pixel_box(thing)
    return [x, y, x + width, y + height]


def captions(home: Home, viewpoint: str) -> dict[int, dict[str, Any]]:
    """Give a panorama's captions and detections, as LangNav's files have them."""
    views: dict[int, dict[str, Any]] = {}
    for view, room in enumerate(rooms_in_view(home, viewpoint)):
        things = [thing for thing in home.things[viewpoint] if thing.view == view]
        detections = [
            {
                "obj_class": thing.name,
                "coordinates": " ".join(map(str, pixel_corners(thing))),
                "confidence": "0.90",
                "caption": _one(thing.name),
            }
            for thing in things
        ]
        caption = " with ".join([_one(room), *(_one(thing.name) for thing in things)])
        views[view] = {"global_cap": caption, "dense_cap": detections}
    return views


def _one(name: str) -> str:
    return f"{'the' if name[0] in 'aeiou' else 'a'} {name}"  # the tokenizer has no "an"
