"""Read text and typed JSON, with errors that name the file and the place."""

import codecs
import os
import re
from pathlib import Path
from typing import TypeVar

import msgspec

from vlnkit.errors import InputError, MissingFileError, check_format

T = TypeVar("T")
PathLike = str | os.PathLike[str]
MOST_BYTES = 8_000_000_000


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
