"""REVERIE's object boxes: the official ``BBox/`` folder, or DUET's merged ``BBoxes.json``."""

from collections import defaultdict
from functools import cached_property
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from vlnkit.errors import InputError, MissingFileError, download_advice
from vlnkit.utils.reading import read_json
from vlnkit.world.geometry import VIEW_HEIGHT, VIEW_WIDTH, VIEWS, pixel_direction
from vlnkit.world.house import House
from vlnkit.world.target import Target

KIND = "REVERIE box file"


class ViewBox(NamedTuple):
    """A rectangle in a 640x480 view."""

    view: int
    x: float
    y: float
    width: float
    height: float

    @property
    def direction(self) -> tuple[float, float]:
        """The absolute heading and elevation of its centre."""
        return pixel_direction(self.view, self.x + self.width / 2, self.y + self.height / 2)

    @property
    def size(self) -> tuple[float, float]:
        """Its height and width as shares of the view's."""
        return self.height / VIEW_HEIGHT, self.width / VIEW_WIDTH


def largest_first(boxes: list[ViewBox]) -> list[ViewBox]:
    """Sort boxes by area."""
    return sorted(boxes, key=lambda box: -box.width * box.height)


class Sighting(msgspec.Struct):
    """An object from one viewpoint: the views that show it, and its ``x, y, w, h`` in each."""

    visible_pos: list[Annotated[int, msgspec.Meta(ge=0, lt=VIEWS)]]
    bbox2d: list[tuple[float, float, float, float]] = []
    name: str | None = None


VisibleObjects = dict[str, Sighting]


class Boxes:
    """Which objects are visible from where."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._targets: dict[str, dict[str, Target]] = {}

    def visible(self, scan: str, viewpoint: str) -> VisibleObjects:
        """Give the objects that some view of a viewpoint shows, by id."""
        if self._merged is None:
            file = self.path / f"{scan}_{viewpoint}.json"
            try:
                listed = read_json(file, dict[str, VisibleObjects], KIND)[viewpoint]
            except MissingFileError as error:
                raise MissingFileError(f"{error} Each viewpoint needs one. {download_advice('reverie')}") from None
            except KeyError:
                raise InputError(f"{file} must list its objects under the key {viewpoint}.") from None
        else:
            listed = self._merged.get(f"{scan}_{viewpoint}", {})
        return {object_id: sighting for object_id, sighting in listed.items() if sighting.visible_pos}

    def outlines(self, scan: str, viewpoint: str) -> dict[str, list[ViewBox]]:
        """Give each visible object's boxes. Unlike its name, they are an agent's to see."""
        outlines = {}
        for object_id, seen in self.visible(scan, viewpoint).items():
            if len(seen.bbox2d) != len(seen.visible_pos):
                raise InputError(f"{self.path}: {scan}_{viewpoint} needs a 'bbox2d' for each visible view.")
            outlines[object_id] = [ViewBox(view, *box) for view, box in zip(seen.visible_pos, seen.bbox2d, strict=True)]
        return outlines

    def targets(self, house: House) -> dict[str, Target]:
        """Give every object that is visible somewhere in a house, by id."""
        if house.name not in self._targets:
            viewpoints, names = defaultdict(list), {}
            for viewpoint in house.viewpoints:
                for object_id, sighting in self.visible(house.name, viewpoint).items():
                    viewpoints[object_id].append(viewpoint)
                    names[object_id] = sighting.name and sighting.name.replace("#", " ")
            self._targets[house.name] = {key: Target(tuple(viewpoints[key]), key, names[key]) for key in names}
        return self._targets[house.name]

    @cached_property
    def _merged(self) -> dict[str, VisibleObjects] | None:
        return None if self.path.is_dir() else read_json(self.path, dict[str, VisibleObjects], KIND)
