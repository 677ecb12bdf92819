"""Decide, before the work starts, whether a command may write to a path."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from vlnkit.errors import InputError
from vlnkit.utils.cache import cache_folder, file_digest
from vlnkit.utils.reading import PathLike
from vlnkit.utils.writing import write_text


def check_output(
    path: PathLike,
    overwrite: bool | None = None,
    *,
    inputs: Iterable[PathLike | None] = (),
    command: str | None = None,
    folder_mark: str | None = None,
) -> None:
    """Refuse to write over anything that the user would miss.

    Args:
        path: The file or folder to write.
        overwrite: Whether the user asked to replace it. None where there is no such option.
        inputs: What the command reads.
        command: A command whose work is cheap to repeat. It may replace a file whose contents it made itself, as
            ``remember_output`` has noted.
        folder_mark: For a folder, the name of a file that every folder of its kind has. No other folder is ever
            replaced, so that a slip cannot delete a data root.
    """
    out = Path(path).expanduser()
    advice = "Choose another name, or " + ("delete it first." if overwrite is None else "pass --overwrite.")
    if not (out.is_file() or (out.is_dir() and any(out.iterdir()))):
        return
    if overwrite:
        if out.is_dir() and not (folder_mark and (out / folder_mark).is_file()):
            raise InputError(f"{path} is a folder that this command did not write. Choose another name.")
        return
    if any(one and Path(one).expanduser().exists() and out.samefile(Path(one).expanduser()) for one in inputs):
        raise InputError(f"{path} is also an input of this command. {advice}")
    if not (command and out.is_file() and _note(out, command).exists()):
        raise InputError(f"{path} already exists. {advice}")


def remember_output(path: PathLike, command: str) -> None:
    """Note in the cache that a command made a file's contents, so that it may replace them."""
    with suppress(OSError):  # without a cache, the next run asks for --overwrite
        write_text(_note(Path(path).expanduser(), command), "")


def _note(out: Path, command: str) -> Path:
    return cache_folder() / "outputs" / hashlib.sha256(repr((command, file_digest(out))).encode()).hexdigest()
