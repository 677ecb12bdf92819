"""Know the user's files by their contents, and keep what is built from them in their cache folder."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import platformdirs

from vlnkit.utils.writing import locked, write_json

T = TypeVar("T")
CLOCK_TICK = 2.0  # seconds: the coarsest time stamps that file systems keep


def cache_folder() -> Path:
    """Give ``$VLNKIT_CACHE``, or else the platform's cache folder."""
    return Path(os.environ.get("VLNKIT_CACHE") or platformdirs.user_cache_dir("vlnkit"))


def cached(name: str, sources: Sequence[Path], settings: object, build: Callable[[Path], object]) -> Path:
    """Give the cached result, first calling ``build`` (which writes atomically) for new contents or settings."""
    path = cache_folder() / f"{_key([*map(digest, sources)], settings)}-{name}"
    if not path.exists():
        with locked(path):  # other processes wait, then find it built
            if not path.exists():
                build(path)
    return path


def digest(source: Path) -> str:
    """Give the SHA-256 of a file, or a hash of the names and contents of a folder's visible files."""

    def compute() -> str:
        if not source.is_dir():
            return file_digest(source)
        return _key([(file.name, file_digest(file)) for file in _files(source)])

    return remembered("digest", source, compute)


def file_digest(file: Path) -> str:
    """Read a file, and give its SHA-256."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def remembered(name: str, source: Path, compute: Callable[[], T]) -> T:
    """Give a small JSON value that is computed from a file or folder, reading that again only once it is touched."""
    files = [(file.name, file.stat()) for file in _files(source)]
    # A program can set a file's mtime back, but not its ctime.
    stamps = [(name, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for name, status in files]
    note = cache_folder() / "notes" / f"{_key(str(source.resolve()), stamps)}-{name}.json"
    with suppress(OSError, ValueError):
        return json.loads(note.read_bytes())
    # A file that was written just now could change again without getting a new stamp.
    settled = all(time.time() - status.st_ctime > CLOCK_TICK for _, status in files)
    value = compute()
    if settled:
        with suppress(OSError):  # without a cache it is only slower
            write_json(note, value)
    return value


def _files(source: Path) -> list[Path]:
    return sorted(filter(Path.is_file, source.glob("[!.]*"))) if source.is_dir() else [source]


def _key(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
