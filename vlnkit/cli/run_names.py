"""Name the runs that a command sets side by side after their files."""

from collections.abc import Sequence
from pathlib import Path

from vlnkit.errors import InputError


def names_of(files: Sequence[Path]) -> list[str]:
    """Name files by the shortest ends of their paths that differ."""
    paths = [file.expanduser().resolve() for file in files]
    if repeated := [file for file, path in zip(files, paths, strict=True) if paths.count(path) > 1]:
        raise InputError(f"{repeated[0]} is given twice. Name each file once.")
    length = 1
    while len({path.parts[-length:] for path in paths}) < len(paths):
        length += 1
    return [printable(Path(*path.parts[-length:]).as_posix()) for path in paths]


def printable(name: str) -> str:
    """Replace the bytes of a file's name, or of an argument, that are not UTF-8."""
    return name.encode(errors="replace").decode()
