"""HDF5 feature files, with one dataset for each ``<scan>_<viewpoint>``."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from vlnkit.errors import InputError
from vlnkit.utils.outputs import check_output
from vlnkit.utils.progress import track
from vlnkit.utils.reading import PathLike, decode_json
from vlnkit.utils.writing import atomic

Dataset = tuple[str, np.ndarray, Mapping[str, Any]]  # its key, values and attributes
MOST_NUMBERS = 10_000_000  # at one viewpoint
SUFFIXES = (".hdf5", ".h5")
SOURCE = "vlnkit_source"  # the file's attribute that says what made the features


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
    with _opened(path) as file:
        recorded = decode_json(str(file.attrs.get(SOURCE, "{}")), dict[str, Any], f"{path}: {SOURCE}", "JSON object")
    return recorded | {"file": str(path)}


def holds_objects(path: Path) -> bool:
    """Say whether a file has object features, and not view features."""
    with _opened(path) as file:
        return any("obj_ids" in dataset.attrs for dataset in islice(file.values(), 100))  # an empty one may have none


def write_datasets(path: PathLike, datasets: Iterable[Dataset], source: dict[str, Any]) -> None:
    """Write a new file in DUET's layout."""
    import h5py

    check_output(path)
    with atomic(path) as staged, h5py.File(staged, "w") as file:
        file.attrs[SOURCE] = msgspec.json.encode({key: source[key] for key in source if key != "file"}).decode()
        for key, rows, attributes in datasets:
            file.create_dataset(key, data=rows).attrs.update(attributes)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path, "r") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path} is not a readable HDF5 file ({error}). If it was cut short, get it again.") from None
