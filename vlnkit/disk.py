"""Typed JSON in, atomic files out."""

import codecs
import errno
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from vlnkit.errors import InputError, MissingFileError, NoRoomError, check_format

T = TypeVar("T")
PathLike = str | os.PathLike[str]
MOST_BYTES = 8_000_000_000
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Stamped(msgspec.Struct):
    """What each of vlnkit's own JSON files holds."""

    format_version: int


def read_text(path: PathLike, most_bytes: int = MOST_BYTES) -> str:
    """Read a UTF-8 file, with or without a byte-order mark, and with any line ends."""
    return _text(_read_bytes(path, most_bytes), path).replace("\r\n", "\n").replace("\r", "\n")


def _read_bytes(path: PathLike, most_bytes: int = MOST_BYTES) -> bytes:
    try:
        if (size := Path(path).stat().st_size) > most_bytes:
            raise InputError(f"{path} has {size:,} bytes. The limit for such a file is {most_bytes:,}.")
        return Path(path).read_bytes().removeprefix(codecs.BOM_UTF8)
    except FileNotFoundError:
        raise MissingFileError(f"{path} does not exist.") from None


def _text(content: bytes, source: PathLike) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        raise InputError(f"{source} is not UTF-8 text ({error}). Save it as UTF-8.") from None


def decode_json(content: str | bytes | msgspec.Raw, schema: type[T], source: PathLike, kind: str) -> T:
    """Parse ``content``, which came from ``source`` and should be a ``kind`` (said in the error if it is not)."""
    try:
        return msgspec.json.decode(content, type=schema, strict=False)
    except RecursionError:
        raise InputError(f"{source} nests too deeply for a valid {kind}.") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        text = content if isinstance(content, str) else _text(bytes(content), source)
        if not text or text.isspace():
            raise InputError(f"{source} is empty, but should be a valid {kind}.") from None
        raise InputError(f"{source} is not a valid {kind}: {_with_line(str(error), text)}.") from None


def _with_line(message: str, text: str) -> str:
    """Replace the byte offset in a parser's message by the line, and the text found there."""
    if not (offset := re.search(r"\(byte (\d+)\)", message)):
        return message
    before = text.encode()[: int(offset[1])].decode(errors="ignore")
    line, found = before.count("\n") + 1, text[len(before) : len(before) + 20]
    return message[: offset.start()] + (f"on line {line}, " if "\n" in text else "") + f"at {found!r}"


def read_json(path: PathLike, schema: type[T], kind: str) -> T:
    """Read one JSON document."""
    return decode_json(_read_bytes(path), schema, path, kind)


def read_stored(path: PathLike, schema: type[T], kind: str, version: int) -> T:
    """Read a JSON file in one of vlnkit's own formats. The version comes first, since it decides the schema."""
    content = _read_bytes(path)
    check_format(path, decode_json(content, Stamped, path, kind).format_version, version)
    return decode_json(content, schema, path, kind)


def read_records(path: PathLike, schema: type[T], kind: str) -> list[T]:
    """Read a JSON list, or JSON Lines."""
    content = _read_bytes(path)
    if not (first_line := re.match(rb"\s*{[^\r\n]*", content)):
        return decode_json(content, list[schema], path, kind)  # type: ignore[valid-type]
    if not first_line[0].rstrip().endswith(b"}"):
        raise InputError(f"{path} holds one JSON object, but a valid {kind} is a list of them, or one on each line.")
    lines = enumerate(content.splitlines(), start=1)
    return [decode_json(line, schema, f"{path}, line {number},", kind) for number, line in lines if line.strip()]


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a place to write a file or folder, which moves to ``path`` only once it is whole."""
    path = Path(path).resolve()
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a device or a pipe. Name a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    with explaining_no_room(path), tempfile.TemporaryDirectory(prefix=f".{path.name}.partial-", dir=path.parent) as at:
        yield Path(at, path.name)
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


def require_unused(folder: PathLike) -> None:
    """Refuse to write a folder over something, before the work of filling it begins."""
    path = Path(folder)
    if path.is_file() or (path.is_dir() and any(path.iterdir())):
        raise InputError(f"{folder} already exists. Choose another name, or delete it first.")


def write_text(path: PathLike, text: str) -> None:
    """Write a UTF-8 file atomically."""
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    with atomic(path) as staged:
        staged.write_text(text, encoding="utf-8")


def write_json(path: PathLike, value: Any) -> None:
    """Write a JSON file atomically."""
    write_text(path, msgspec.json.encode(value).decode() + "\n")
