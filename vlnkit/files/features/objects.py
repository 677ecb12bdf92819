"""Object features for REVERIE and SOON, converted once from DUET's HDF5 into a store."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Self
from zipfile import BadZipFile

import numpy as np

from vlnkit.errors import InputError
from vlnkit.files.features.hdf5 import read_aliases, read_datasets, read_source
from vlnkit.files.features.store import Blocks, Store, incomplete
from vlnkit.utils.reading import PathLike
from vlnkit.world.geometry import VIEW_HEIGHT, VIEW_WIDTH
from vlnkit.world.house import House

DETAILS = "objects.npz"
SOON_IMAGE_SIZE = 600


class Objects(NamedTuple):
    """The objects at one viewpoint.

    Attributes:
        ids: Their ids.
        features: ``[objects, width]``.
        directions: Absolute heading and elevation, ``[objects, 2]``.
        sizes: Height and width as shares of the image, ``[objects, 2]``.
    """

    ids: list[str]
    features: np.ndarray
    directions: np.ndarray
    sizes: np.ndarray


class ObjectStore(Store):
    """The objects at each viewpoint. A viewpoint that is not listed has none."""

    kind = "object"

    def __init__(self, path: PathLike) -> None:
        super().__init__(path)
        try:
            with np.load(self.path / DETAILS) as file:
                self._ids, self._directions, self._sizes = file["ids"].tolist(), file["directions"], file["sizes"]
        except (BadZipFile, EOFError, ValueError):
            raise incomplete(self.path / DETAILS) from None

    @classmethod
    def convert(cls, path: Path, out: PathLike, overwrite: bool = False) -> Self:
        """Make a store from an HDF5 file."""
        datasets = (dataset for dataset in read_datasets(path) if dataset[1].size)
        found = ((key, _objects(f"{path}: {key}", rows, attributes)) for key, rows, attributes in datasets)
        return cls.write(out, found, read_source(path), overwrite, read_aliases(path))

    @classmethod
    def _blocks(cls, viewpoints: Iterable[tuple[str, Objects]], folder: Path, origin: object) -> Blocks:
        details: dict[str, Any] = {"ids": [], "directions": [], "sizes": []}
        for key, objects in viewpoints:
            for name, values in details.items():
                values.extend(getattr(objects, name))
            yield key, objects.features
        np.savez(folder / DETAILS, **details)

    def objects(self, scan: str, viewpoint: str, most: int | None = None) -> Objects:
        """Give the first ``most`` objects at a viewpoint."""
        objects = self.contents(self.spans.get(f"{scan}_{viewpoint}", slice(0)))
        return Objects._make(table[:most] for table in objects)

    def contents(self, span: slice) -> Objects:
        return Objects(self._ids[span], self.rows[span], self._directions[span], self._sizes[span])

    def attributes(self, span: slice) -> dict[str, Any]:
        shares = self._sizes[span][:, ::-1]
        return {
            "obj_ids": self._ids[span],
            "directions": self._directions[span],
            "sizes": shares * (VIEW_WIDTH, VIEW_HEIGHT),
            "bboxes": np.hstack([0 * shares, shares * SOON_IMAGE_SIZE]),  # DUET's SOON agent reads only their size
        }

    def require(self, house: House) -> None:
        """Refuse a house with no objects at all, where an agent could never choose one."""
        if not any(f"{house.name}_{name}" in self.spans for name in house.viewpoints):
            raise InputError(
                f"{self.origin} has no object anywhere in house {house.name}. "
                "Use object features that cover every house of the splits in use."
            )


def _objects(owner: str, rows: np.ndarray, attributes: Mapping[str, Any]) -> Objects:
    def attribute(name: str, *shape: int) -> np.ndarray:
        if name not in attributes:
            raise InputError(f"{owner} has no '{name}' attribute. Check that this file holds object features.")
        values = np.asarray(attributes[name])
        if rows.ndim != 2 or values.shape != (len(rows), *shape):
            raise InputError(f"{owner} has features of shape {rows.shape} but '{name}' of shape {values.shape}.")
        if shape and not (values.dtype.kind in "fiu" and np.isfinite(values).all()):
            raise InputError(f"{owner} needs finite numbers in '{name}'.")
        return values

    ids = attribute("obj_ids")
    if "sizes" in attributes or "bboxes" not in attributes:
        sizes = attribute("sizes", 2) / (VIEW_WIDTH, VIEW_HEIGHT)
    else:
        corners = attribute("bboxes", 4)
        sizes = (corners[:, 2:] - corners[:, :2]) / SOON_IMAGE_SIZE
    names = (ids.astype(int) if ids.dtype.kind == "f" else ids).astype(str).tolist()
    return Objects(names, rows, attribute("directions", 2), sizes[:, ::-1])
