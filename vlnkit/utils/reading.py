"""Read text and typed JSON, with errors that name the file and the place."""

import codecs
import gzip
import os
import re
import zlib
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from vlnkit.errors import InputError, MissingFileError, check_format, some

T = TypeVar("T")
PathLike = str | os.PathLike[str]
MOST_BYTES = 8_000_000_000
MOST_PACKING = 200  # JSON shrinks about tenfold in gzip, and a file made to exhaust memory a thousandfold
DECODING_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
RECORD_SUFFIXES = (".json", ".jsonl", ".json.gz", ".jsonl.gz")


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
        if Path(path).suffix.lower() != ".gz":
            return Path(path).read_bytes().removeprefix(codecs.BOM_UTF8)
        most_bytes = min(most_bytes, 10**8 + MOST_PACKING * size)
        with gzip.open(path) as file:
            content = b"".join(islice(iter(lambda: file.read(2**24), b""), most_bytes // 2**24 + 1))
    except FileNotFoundError:
        raise MissingFileError(f"{path} does not exist.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a whole gzip file ({error}). Get it again, or drop its .gz.") from None
    if len(content) > most_bytes:
        raise InputError(f"{path} unpacks to more than {most_bytes:,} bytes, which is the limit for its size.")
    return content.removeprefix(codecs.BOM_UTF8)


def _text(content: bytes, source: PathLike) -> str:
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        raise InputError(f"{source} is not UTF-8 text ({error}). Save it as UTF-8.") from None


def decode_json(content: str | bytes | msgspec.Raw, schema: type[T], source: PathLike, kind: str) -> T:
    """Parse ``content``, which came from ``source`` and should be a ``kind`` (said in the error if it is not)."""
    try:
        return msgspec.json.decode(content, type=schema, strict=False)
    except DECODING_ERRORS as error:
        raise _invalid(error, content, source, kind) from None


def _invalid(error: Exception, content: str | bytes | msgspec.Raw, source: PathLike, kind: str) -> InputError:
    if isinstance(error, RecursionError):
        return InputError(f"{source} nests too deeply for a valid {kind}.")
    text = content if isinstance(content, str) else _text(bytes(content), source)
    if not text or text.isspace():
        return InputError(f"{source} is empty, but should be a valid {kind}.")
    return InputError(f"{source} is not a valid {kind}: {_with_line(str(error), text)}.")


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


class Entry(NamedTuple):
    """One value of a file of records, not yet parsed, and its key if the file is an object keyed by id."""

    content: msgspec.Raw
    key: str | None = None

    @property
    def is_object(self) -> bool:
        """Whether it is a JSON object, and not a bare list or text."""
        return memoryview(self.content)[:1] == b"{"

    @property
    def fields(self) -> dict[str, msgspec.Raw]:
        """Its fields, if it has any."""
        return decode_json(self.content, dict[str, msgspec.Raw], "A record", "record") if self.is_object else {}


class _Key:
    """A key that equals no other, so that a repeated one is not dropped."""

    def __init__(self, kind: type, text: str) -> None:
        self.text = text


def read_entries(path: PathLike, kind: str, marks: Collection[str]) -> list[Entry]:
    """Read a list of records, JSON Lines, an object keyed by id, or one record, which has a field among ``marks``."""
    content = _read_bytes(path)
    if not re.match(rb"\s*{", content):
        return [Entry(value) for value in decode_json(content, list[msgspec.Raw], path, kind)]
    try:
        values = msgspec.json.Decoder(msgspec.Raw).decode_lines(content)
        if len(values) > 1:
            return [Entry(value) for value in values]
        pairs = msgspec.json.decode(content, type=dict[_Key, msgspec.Raw], dec_hook=_Key)
    except DECODING_ERRORS as error:
        raise _invalid(error, content, path, kind) from None
    if any(key.text in marks for key in pairs):
        return [Entry(values[0])]
    return [Entry(value, key.text) for key, value in pairs.items()]


def decode_entry(entries: Sequence[Entry], number: int, schema: type[T], path: PathLike, kind: str) -> T:
    """Parse one of a file's entries as a record."""
    entry = entries[number]
    if entry.key is not None and not entry.is_object:
        raise InputError(
            f"{path} is an object with the fields {some((one.key for one in entries), 10)}, but a valid {kind} is a "
            "list of records, one on each line, an object that maps ids to them, or just one."
        )
    try:
        return msgspec.json.decode(entry.content, type=schema, strict=False)
    except DECODING_ERRORS as error:
        raise _invalid(error, entry.content, f"{path}, at entry {entry.key or number + 1},", kind) from None


def read_records(path: PathLike, schema: type[T], kind: str) -> list[T]:
    """Read records of the msgspec struct ``schema``, from a file of any shape that ``read_entries`` takes."""
    entries = read_entries(path, kind, schema.__struct_encode_fields__)  # type: ignore[attr-defined]
    return [decode_entry(entries, number, schema, path, kind) for number in range(len(entries))]


def is_record_file(name: PathLike) -> bool:
    """Say whether a name is that of a JSON or JSON Lines file, gzipped or not."""
    return str(name).lower().endswith(RECORD_SUFFIXES)
