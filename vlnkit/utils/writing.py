"""Write files that appear whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from vlnkit.errors import InputError, NoRoomError
from vlnkit.utils.reading import PathLike

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic(path: PathLike, replace_folder: bool = False) -> Iterator[Path]:
    """Yield a place to write a file or folder, which moves to ``path`` only once it is whole.

    A folder that has anything in it is replaced only with ``replace_folder``. Writers of one path take turns, and each
    first clears what a killed one left.
    """
    path = Path(path).expanduser().resolve()
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a device or a pipe. Name a file to write.")
    staging = path.with_name(f".{path.name}.partial")
    with explaining_no_room(path), locked(staging):
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        try:
            yield staging / path.name
            if replace_folder and path.is_dir():
                path.rename(staging / f"{path.name}.replaced")
            (staging / path.name).replace(path)
        finally:
            shutil.rmtree(staging, ignore_errors=True)


@contextmanager
def locked(path: Path, refusal: str | None = None) -> Iterator[None]:
    """Keep other processes from working on a path. A killed process loses its lock.

    Args:
        path: The file or folder, which need not exist. The lock is a hidden file beside it.
        refusal: Raise an ``InputError`` with this message if another process has the lock, instead of waiting.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    file = path.with_name(f".{path.name.removeprefix('.')}.lock")
    try:
        held = FileLock(file).acquire(blocking=refusal is None)
    except Timeout:
        raise InputError(refusal) from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot delete an open file
                file.unlink()  # safe while it is held: a waiter sees that its file is gone, and makes a new one


@contextmanager
def explaining_no_room(path: PathLike) -> Iterator[None]:
    """Name ``path`` if the disk or the quota fills up, which a failed write does not."""
    try:
        yield
    except NoRoomError:
        raise
    except Exception as error:
        for cause in (error, error.__context__):  # torch and h5py fail once more as they close the file
            if isinstance(cause, OSError) and cause.errno in NO_ROOM:
                reason = os.strerror(cause.errno)
                raise NoRoomError(f"Cannot write {path}: {reason}. Free some room, or write elsewhere.") from None
        raise


def write_text(path: PathLike, text: str) -> None:
    """Write a UTF-8 file atomically."""
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    with atomic(path) as staged:
        staged.write_text(text, encoding="utf-8")


def write_json(path: PathLike, value: Any) -> None:
    """Write a JSON file atomically."""
    write_text(path, msgspec.json.encode(value).decode() + "\n")
