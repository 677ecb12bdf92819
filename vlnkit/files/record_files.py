"""Write records in the shape that a file's name promises."""

import gzip
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from vlnkit.errors import InputError
from vlnkit.utils.reading import PathLike
from vlnkit.utils.writing import atomic


def write_records(path: PathLike, records: Sequence[Any]) -> None:
    """Write a JSON list, or JSON Lines if the name ends in .jsonl. A further .gz packs it."""
    if Path(path).is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    name, encoder = str(path).lower(), msgspec.json.Encoder()
    lines = name.removesuffix(".gz").endswith(".jsonl")
    content = encoder.encode_lines(records) if lines else encoder.encode(records) + b"\n"
    with atomic(path) as staged:
        staged.write_bytes(gzip.compress(content, mtime=0) if name.endswith(".gz") else content)
