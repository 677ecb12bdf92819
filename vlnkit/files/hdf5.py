"""HDF5 feature files, with one dataset for each ``<scan>_<viewpoint>``."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from vlnkit.errors import InputError
from vlnkit.progress import track


def read_datasets(path: Path) -> Iterator[tuple[str, np.ndarray, Mapping[str, Any]]]:
    """Yield each dataset's key, values and attributes."""
    import h5py

    try:
        with h5py.File(path, "r") as file:
            for key, dataset in track(file.items(), f"Converting {path.name}"):
                if not isinstance(dataset, h5py.Dataset):
                    raise InputError(f"{path}: {key} is a group. Keep one dataset for each <scan>_<viewpoint>.")
                if dataset.dtype.kind not in "fiu" or dataset.ndim == 0:
                    raise InputError(f"{path}: {key} is not a table of numbers. Keep only features in this file.")
                yield key, dataset[...], dataset.attrs
    except OSError as error:
        raise InputError(f"{path} is not a readable HDF5 file ({error}). If it was cut short, get it again.") from None
