"""Typed JSON in, atomic files out."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from vlnkit.errors import InputError, MissingFileError, check_format

T = TypeVar("T")
PathLike = str | os.PathLike[str]


class Stamped(msgspec.Struct):
    """What each of vlnkit's own JSON files holds."""

    format_version: int


def read_text(path: PathLike) -> str:
    """Read a UTF-8 file, with or without a byte-order mark."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise MissingFileError(f"{path} does not exist.") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from None


def decode_json(text: str, schema: type[T], source: PathLike, kind: str) -> T:
    """Parse ``text``, which came from ``source`` and should be a ``kind`` (said in the error if it is not)."""
    if not text or text.isspace():
        raise InputError(f"{source} is empty, but should be a valid {kind}.")
    try:
        return msgspec.json.decode(text, type=schema, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{source} is not a valid {kind}: {_with_line(str(error), text)}.") from None


def _with_line(message: str, text: str) -> str:
    """Replace the byte offset in a parser's message by the line, and the text found there."""
    if not (offset := re.search(r"\(byte (\d+)\)", message)):
        return message
    before = text.encode()[: int(offset[1])].decode(errors="ignore")
    line, found = before.count("\n") + 1, text[len(before) : len(before) + 20]
    return f"{message[: offset.start()]}on line {line}, at {found!r}"


def read_json(path: PathLike, schema: type[T], kind: str) -> T:
    """Read one JSON document."""
    return decode_json(read_text(path), schema, path, kind)


def read_stored(path: PathLike, schema: type[T], kind: str, version: int) -> T:
    """Read a JSON file in one of vlnkit's own formats. The version comes first, since it decides the schema."""
    text = read_text(path)
    check_format(path, decode_json(text, Stamped, path, kind).format_version, version)
    return decode_json(text, schema, path, kind)


def read_records(path: PathLike, schema: type[T], kind: str) -> list[T]:
    """Read a JSON list, or JSON Lines."""
    text = read_text(path)
    if not text.lstrip().startswith("{"):
        return decode_json(text, list[schema], path, kind)  # type: ignore[valid-type]
    if not text.lstrip().partition("\n")[0].rstrip().endswith("}"):
        raise InputError(f"{path} holds one JSON object, but a valid {kind} is a list of them, or one on each line.")
    lines = enumerate(text.split("\n"), start=1)
    return [decode_json(line, schema, f"{path}, line {number},", kind) for number, line in lines if line.strip()]


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a place to write a file or folder, which moves to ``path`` only once it is whole."""
    path = Path(path).resolve()
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a device or a pipe. Name a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=f".{path.name}.partial-", dir=path.parent))
    try:
        yield staging / path.name
        (staging / path.name).replace(path)
    finally:
        shutil.rmtree(staging)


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
