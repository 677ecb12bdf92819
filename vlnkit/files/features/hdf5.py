"""HDF5 feature files, with one dataset for each ``<scan>_<viewpoint>``."""

import io
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from vlnkit.errors import InputError
from vlnkit.utils.progress import track
from vlnkit.utils.reading import PathLike, decode_json
from vlnkit.utils.writing import atomic

Dataset = tuple[str, np.ndarray, Mapping[str, Any]]  # its key, values and attributes
MOST_NUMBERS = 10_000_000  # at one viewpoint
SUFFIXES = (".hdf5", ".h5")
SOURCE = "vlnkit_source"  # the file's attribute that says what made the features
ALIASES = "vlnkit_aliases"


def read_datasets(path: Path) -> Iterator[Dataset]:
    """Yield each dataset."""
    import h5py

    with _opened(path) as file:
        for key, dataset in track(file.items(), f"Converting {path.name}"):
            if not isinstance(dataset, h5py.Dataset):
                raise InputError(f"{path}: {key} is a group. Keep one dataset for each <scan>_<viewpoint>.")
            if dataset.dtype.kind not in "fiu" or dataset.ndim == 0:
                raise InputError(f"{path}: {key} is not a table of numbers. Keep only features in this file.")
            if dataset.size > MOST_NUMBERS:
                raise InputError(f"{path}: {key} has shape {dataset.shape}. The limit is {MOST_NUMBERS:,} numbers.")
            yield key, dataset[...], dataset.attrs


def read_source(path: Path) -> dict[str, Any]:
    """Give the file's name and, if vlnkit exported it, what made its features."""
    return _attribute(path, SOURCE, dict[str, Any]) | {"file": str(path)}


def read_aliases(path: Path) -> dict[str, str]:
    """Give the aliases of the store that the file was exported from."""
    return _attribute(path, ALIASES, dict[str, str])


def holds_objects(path: Path) -> bool:
    """Say whether a file has object features, and not view features."""
    with _opened(path) as file:
        return any("obj_ids" in dataset.attrs for dataset in islice(file.values(), 100))  # an empty one may have none


def write_datasets(
    path: PathLike, datasets: Iterable[Dataset], source: dict[str, Any], aliases: Mapping[str, str]
) -> None:
    """Write a file in DUET's layout."""
    import h5py

    with atomic(path) as staged, _PatientFile(staged, "w+") as disk, h5py.File(disk, "w") as file:
        file.attrs[SOURCE] = msgspec.json.encode({key: source[key] for key in source if key != "file"}).decode()
        file.attrs[ALIASES] = msgspec.json.encode(aliases).decode()
        for key, rows, attributes in datasets:
            file.create_dataset(key, data=rows).attrs.update(attributes)
            if disk.error:
                break


class _PatientFile(io.FileIO):
    """Raises a failed write's error only as its block ends, since HDF5 crashes once it has seen a full disk."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        return 0 if self.error else super().truncate(size)

    def __exit__(self, *exception: object) -> None:
        self.close()
        if self.error:
            raise self.error


def _attribute(path: Path, name: str, schema: Any) -> Any:
    with _opened(path) as file:
        return decode_json(str(file.attrs.get(name, "{}")), schema, f"{path}: {name}", "JSON object")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path, "r") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path} is not a readable HDF5 file ({error}). If it was cut short, get it again.") from None
