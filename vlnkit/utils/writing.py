"""Write files that appear whole or not at all."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from vlnkit.errors import InputError, NoRoomError
from vlnkit.utils.reading import PathLike

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic(path: PathLike, replace_folder: bool = False) -> Iterator[Path]:
    """Yield a place to write a file or folder, which moves to ``path`` only once it is whole.

    A folder that has anything in it is replaced only with ``replace_folder``.
    """
    path = Path(path).resolve()
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a device or a pipe. Name a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with explaining_no_room(path), tempfile.TemporaryDirectory(prefix=f".{path.name}.partial-", dir=path.parent) as at:
        yield Path(at, path.name)
        if replace_folder and path.is_dir():
            path.rename(Path(at, f"{path.name}.replaced"))
        Path(at, path.name).replace(path)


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
