"""The folder that holds features: one memory-mapped matrix, and an index of each viewpoint's rows in it."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import msgspec
import numpy as np

from vlnkit.errors import InputError, MissingFileError
from vlnkit.files.features.fingerprints import Fingerprint, fingerprint
from vlnkit.files.features.hdf5 import write_datasets
from vlnkit.utils.cache import cached, remembered
from vlnkit.utils.outputs import check_output
from vlnkit.utils.progress import track
from vlnkit.utils.reading import PathLike, Stamped, read_stored
from vlnkit.utils.writing import atomic, write_json

Blocks = Iterator[tuple[str, np.ndarray]]
FORMAT_VERSION = 1
INDEX, ROWS = "store.json", "rows.bin"


class _Index(Stamped):
    kind: str
    dtype: Literal["<f2", "<f4"]
    width: int
    source: dict[str, Any]
    counts: dict[str, int]
    aliases: dict[str, str] = msgspec.field(default_factory=dict)

    def admit(self, key: str, block: np.ndarray, owner: str) -> np.ndarray:
        """Count a viewpoint's rows in, and give them in the store's type. Float16 stays; others become float32."""
        if not self.counts:
            self.dtype, self.width = "<f2" if block.dtype == np.float16 else "<f4", block.shape[1]
        if block.shape[1] != self.width:
            raise InputError(f"{owner} has {block.shape[1]} columns, but others have {self.width}.")
        if key in self.counts:
            raise InputError(f"{owner} appears twice. Keep one.")
        block = block.astype(self.dtype, copy=False)
        if not np.isfinite(block).all():
            raise InputError(f"{owner} holds NaN or infinity. Extract that viewpoint again.")
        self.counts[key] = len(block)
        return block


class Store:
    """Rows of features for each ``<scan>_<viewpoint>``. Processes that open one store share its memory.

    Attributes:
        width: Columns in a row.
        source: What made the features.
        aliases: For the digest of a house's rows, the digest of the captions and the encoder that they came from.
    """

    kind: ClassVar[str]

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser()
        index = read_stored(self.path / INDEX, _Index, "feature store", FORMAT_VERSION)
        if index.kind != self.kind:
            raise InputError(f"{path} holds {index.kind} features, but {self.kind} features are needed here.")
        self.width, self.source, self.aliases = index.width, index.source, index.aliases
        bounds = list(accumulate(index.counts.values(), initial=0))
        self.spans = {key: slice(*span) for key, span in zip(index.counts, pairwise(bounds), strict=True)}
        if (self.path / ROWS).stat().st_size != bounds[-1] * self.width * np.dtype(index.dtype).itemsize:
            raise incomplete(self.path / ROWS)
        self.rows = np.asarray(np.memmap(self.path / ROWS, index.dtype, "r", shape=(bounds[-1], self.width)))

    @classmethod
    def open(cls, path: PathLike) -> Self:
        """Open a store. A file is converted on first use, into the cache."""
        path = Path(path)
        if is_store(path):
            return cls(path)
        if not path.is_file():
            raise MissingFileError(f"{path} is neither a feature file nor a store.")
        return cls(cached(f"{cls.kind}s", [path], FORMAT_VERSION, lambda out: cls.convert(path, out)))

    @classmethod
    def convert(cls, path: Path, out: PathLike, overwrite: bool = False) -> Self:
        """Make a store from a file."""
        raise NotImplementedError

    @cached_property
    def fingerprint(self) -> Fingerprint:
        """A digest of each house's features. A file, its store, its export and their copies all have the same.

        Embedded captions are known by the captions and the encoder, since each machine rounds differently.
        """
        contents = ((key, self.contents(span)) for key, span in self.spans.items() if span.stop > span.start)
        digests = remembered("fingerprint", self.path, lambda: fingerprint(contents))
        return {house: self.aliases.get(digest, digest) for house, digest in digests.items()}

    def contents(self, span: slice) -> Any:
        """Give all that the store holds of some rows, as ``write`` takes it."""
        return self.rows[span]

    def export(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the features as an HDF5 file in DUET's layout."""
        check_output(path, overwrite)
        spans = track(self.spans.items(), f"Writing {Path(path).name}")
        datasets = ((key, self.rows[span], self.attributes(span)) for key, span in spans)
        write_datasets(path, datasets, self.source, self.aliases)

    def attributes(self, span: slice) -> dict[str, Any]:
        """Give what goes with some rows in an HDF5 file."""
        return {}

    @property
    def origin(self) -> str:
        """The file that the user knows these features by."""
        return self.source.get("file", str(self.path))

    def __reduce__(self) -> tuple[type, tuple[Path]]:
        return type(self), (self.path,)  # a spawned process maps the file again instead of getting a copy

    @classmethod
    def write(
        cls,
        out: PathLike,
        viewpoints: Iterable[tuple[str, Any]],
        source: dict[str, Any],
        overwrite: bool = False,
        aliases: Mapping[str, str] | None = None,
    ) -> Self:
        """Make a store from ``("<scan>_<viewpoint>", value)`` pairs: views ``[36, width]``, or ``Objects``."""
        check_store_output(out, overwrite)
        index = _Index(FORMAT_VERSION, cls.kind, "<f4", 0, source, {}, dict(aliases or {}))
        origin = source.get("file", out)
        with atomic(out, replace_folder=overwrite) as folder:
            folder.mkdir()
            with (folder / ROWS).open("wb") as file:
                for key, block in cls._blocks(viewpoints, folder, origin):
                    file.write(index.admit(key, block, f"{origin}: {key}").tobytes())
            if not index.counts:
                raise InputError(f"{origin}: no viewpoint has {cls.kind} features.")
            write_json(folder / INDEX, index)
        return cls(out)

    @classmethod
    def _blocks(cls, viewpoints: Iterable[tuple[str, Any]], folder: Path, origin: object) -> Blocks:
        """Give each viewpoint's rows, and write whatever else the store holds into its folder."""
        raise NotImplementedError


def check_store_output(out: PathLike, overwrite: bool) -> None:
    """Refuse to write a store over anything but another store, and over that unless asked to."""
    if Path(out).is_file():
        raise InputError(f"{out} already exists, and is a file. A store is a folder: choose another name.")
    check_output(out, overwrite, folder_mark=INDEX)


def incomplete(file: Path) -> InputError:
    """Give the error for a store's file that was cut short."""
    return InputError(f"{file} is incomplete. Copy the store again, or delete and remake it.")


def stored_kind(path: Path) -> str:
    """Say whether a store holds view or object features."""
    return read_stored(path / INDEX, _Index, "feature store", FORMAT_VERSION).kind


def is_store(path: Path) -> bool:
    """Say whether a path is a store's folder."""
    return (path / INDEX).is_file()
