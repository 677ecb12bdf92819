"""Everything that an environment can show, looked up by the places of an atlas."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from vlnkit.env.atlas import Atlas
from vlnkit.env.captions import Captions, read_panoramas
from vlnkit.env.observations import Camera, ObjectArrays
from vlnkit.errors import InputError, MissingFileError, some
from vlnkit.files.boxes import Boxes, largest_first
from vlnkit.files.features.objects import Objects, ObjectStore
from vlnkit.files.features.store import Store
from vlnkit.files.features.views import FeatureStore
from vlnkit.world.geometry import VIEWS, wrap
from vlnkit.world.house import House


class Scenery:
    """The features, captions, objects and pictures of an atlas's houses. Each of them may be absent.

    Attributes:
        viewpoints: The id of each place, ``[places]``.
        captions: Each place's captions, or None, ``[places]``.
    """

    def __init__(
        self,
        atlas: Atlas,
        views: FeatureStore | None,
        objects: ObjectStore | Boxes | None,
        captions: Path | None,
        pictures: Path | None,
    ) -> None:
        self.view_store, self.object_source, self.pictures = views, objects, pictures
        self._spots = [(house, viewpoint) for house in atlas.houses.values() for viewpoint in house.viewpoints]
        self.viewpoints = np.array([viewpoint for _, viewpoint in self._spots], object)
        self._objects: dict[int, Objects] = {}
        houses = list(atlas.houses.values())
        self.captions = _captions(captions, houses) if captions else [None] * len(self._spots)
        for house in houses:
            for store in (views, objects):
                if isinstance(store, FeatureStore | ObjectStore):
                    store.require(house)
            if pictures and not (pictures / house.name).is_dir():
                raise MissingFileError(f"{pictures} has no folder of pictures for house {house.name}.")
        if views:
            self._panoramas = views.rows.reshape(-1, VIEWS, views.width)
            spans = (views.spans.get(f"{house.name}_{viewpoint}") for house, viewpoint in self._spots)
            self._panorama_at = np.array([span.start // VIEWS if span else -1 for span in spans])

    def require(self, place: int, owner: str) -> None:
        """Refuse a start that has no features. Only a viewpoint with no edge can still lack them."""
        if self.view_store and self._panorama_at[place] < 0:
            raise InputError(f"{self.view_store.origin} has no features for where {owner} starts.")

    def contents(self) -> dict[str, object]:
        """Give plain data that changes whenever the graphs, captions or features do, or whether there are pictures."""
        houses = {house.name: house for house, _ in self._spots}
        stores = {"view_features": self.view_store, "object_features": self.object_source}
        return {
            "houses": [(one.viewpoints, one.positions.tobytes(), one.adjacent.tobytes()) for one in houses.values()],
            "captions": any(self.captions) and self.captions,
            "pictures": bool(self.pictures),
            **{name: [*map(one.fingerprint.get, houses)] for name, one in stores.items() if isinstance(one, Store)},
        }

    def view_features(self, places: np.ndarray) -> np.ndarray | None:
        """Copy the features at some places, ``[places, 36, width]``."""
        return self._panoramas.take(self._panorama_at[places], axis=0) if self.view_store else None

    def objects_at(self, place: int) -> Objects:
        """Give the objects at a place. Those from boxes have features of width 0."""
        if place not in self._objects:
            (house, viewpoint), source = self._spots[place], self.object_source
            if isinstance(source, ObjectStore):
                self._objects[place] = source.objects(house.name, viewpoint)
            else:
                outlines = source.outlines(house.name, viewpoint) if source else {}
                boxes = [largest_first(outline)[0] for outline in outlines.values()]
                geometry = np.array([(*box.direction, *box.size) for box in boxes]).reshape(-1, 4)
                self._objects[place] = Objects([*outlines], np.empty((len(boxes), 0)), *np.hsplit(geometry, 2))
        return self._objects[place]

    @property
    def object_width(self) -> int:
        """How many features an object has."""
        return self.object_source.width if isinstance(self.object_source, ObjectStore) else 0

    def object_arrays(self, places: np.ndarray, headings: np.ndarray) -> ObjectArrays:
        """Lay out the objects at some places, without their ids, for agents with those headings."""
        found = [self.objects_at(place) for place in places.tolist()]
        counts = np.array([len(objects.ids) for objects in found], int)
        mask = np.arange(counts.max(initial=0)) < counts[:, None]
        geometry, features = np.zeros((4, *mask.shape)), np.zeros((*mask.shape, self.object_width), np.float32)
        if mask.any():
            geometry[:2, mask] = np.concatenate([objects.directions for objects in found]).T
            geometry[2:, mask] = np.concatenate([objects.sizes for objects in found]).T
            features[mask] = np.concatenate([objects.features for objects in found])
        heading, slope, height, width = geometry
        return ObjectArrays(mask, wrap(heading - headings[:, None]) * mask, slope, height, width, features)

    def cameras(self, places: np.ndarray) -> list[Camera] | None:
        """Give a function for each place that cuts its pictures. It knows that one viewpoint, and not the graph."""
        if self.pictures is None:
            return None
        return [
            partial(_cut, self.pictures, house.name, viewpoint, house.rotations[house.index(viewpoint)].copy())
            for house, viewpoint in map(self._spots.__getitem__, places.tolist())
        ]


def _captions(folder: Path, houses: Sequence[House]) -> list[Captions | None]:
    captions: list[Captions | None] = []
    for house in houses:
        panoramas = read_panoramas(file := folder / f"{house.name}.json")
        if missing := [viewpoint for viewpoint in house.linked_viewpoints if viewpoint not in panoramas]:
            raise InputError(f"{file} has no captions for the viewpoints {some(missing)}.")
        captions += map(panoramas.get, house.viewpoints)
    return captions


def _cut(folder: Path, scan: str, viewpoint: str, rotation: np.ndarray) -> np.ndarray:
    from vlnkit.perception.images import skybox_views

    alone = House(scan, [viewpoint], np.zeros((1, 3)), np.zeros((1, 1), bool), rotation[None])
    return skybox_views(folder, alone, viewpoint).movedim(1, -1).numpy()
