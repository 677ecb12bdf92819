"""View features: 36 rows for each viewpoint, converted once from HDF5 or TSV into a store."""

import base64
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import numpy as np

from vlnkit.errors import InputError, some
from vlnkit.files.features.hdf5 import read_aliases, read_datasets, read_source
from vlnkit.files.features.store import Blocks, Store
from vlnkit.utils.progress import track
from vlnkit.utils.reading import PathLike
from vlnkit.world.geometry import VIEWS
from vlnkit.world.house import House


class FeatureStore(Store):
    """The features of all 36 views at each viewpoint."""

    kind = "view"

    @classmethod
    def convert(cls, path: Path, out: PathLike, overwrite: bool = False) -> Self:
        """Make a store from an HDF5 or TSV file."""
        if path.suffix.lower() == ".tsv":
            return cls.write(out, _read_tsv(path), {"file": str(path)}, overwrite)
        panoramas = (dataset[:2] for dataset in read_datasets(path))
        return cls.write(out, panoramas, read_source(path), overwrite, read_aliases(path))

    @classmethod
    def _blocks(cls, viewpoints: Iterable[tuple[str, np.ndarray]], folder: Path, origin: object) -> Blocks:
        for key, views in viewpoints:
            if views.ndim != 2 or len(views) != VIEWS or not views.size:
                raise InputError(f"{origin}: {key} has shape {views.shape}, not ({VIEWS}, width).")
            yield key, views

    def views(self, scan: str, viewpoint: str) -> np.ndarray:
        """Give a viewpoint's features, ``[36, width]``."""
        return self.rows[self.spans[f"{scan}_{viewpoint}"]]

    def require(self, house: House) -> None:
        """Refuse a house in which an agent could reach a viewpoint that has no features."""
        if missing := house.missing_from(self.spans):
            raise InputError(
                f"{self.origin} has no features for house {house.name} at {some(missing)}. "
                "Use features that cover every house of the splits in use."
            )


def _read_tsv(path: Path) -> Blocks:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(track(file, f"Converting {path.name}"), start=1):
            fields = line.replace('"', "").strip().split("\t")  # the csv module refuses fields as long as these
            if fields[0] in ("", "scanId"):
                continue
            try:
                scan, viewpoint, *_, encoded = fields
                views = np.frombuffer(base64.b64decode(encoded), "<f4").reshape(VIEWS, -1)
            except ValueError as error:
                raise InputError(
                    f"{path}, line {number}: expected a scan, a viewpoint and the base64 of 36 float32 rows, between "
                    f"tabs ({error}). If the file was cut short, get it again."
                ) from None
            yield f"{scan}_{viewpoint}", views
