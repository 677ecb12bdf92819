"""Read and write checkpoints safely."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from vlnkit.errors import InputError, MissingFileError, check_format
from vlnkit.utils.reading import PathLike
from vlnkit.utils.writing import atomic

FORMAT_VERSION = 1
STAMP = "vlnkit"  # the checkpoint's entry for the format version, the module's kind and class, and the run's options


def read_weights(path: PathLike) -> dict[str, Any]:
    """Read a torch or safetensors file without running any code in it. Tensors are read when they are used."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise MissingFileError(f"There is no checkpoint file at {str(path)!r}.")
    try:
        content = torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    except Exception as error:  # a damaged file fails in whichever way its bytes lead the unpickler
        cause = "it holds more than weights" if isinstance(error, pickle.UnpicklingError) else "it is damaged"
        raise InputError(f"{path} cannot be read as a checkpoint: {cause}, or it is another kind of file.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} is not a checkpoint: it holds a {type(content).__name__}.")
    return content


def check_stamp(checkpoint: dict[str, Any], kind: str, path: object = "The checkpoint") -> None:
    """Refuse what is not a vlnkit checkpoint of this kind of module, in a known format."""
    if STAMP not in checkpoint:
        raise InputError(f"{path} was not written by vlnkit. For DUET's files, use from_duet or `vlnkit import-duet`.")
    check_format(path, checkpoint[STAMP]["format_version"], FORMAT_VERSION)
    if checkpoint[STAMP]["kind"] != kind:
        raise InputError(f"{path} holds a {checkpoint[STAMP]['kind']}, but a {kind} is needed here.")


def write_checkpoint(checkpoint: dict[str, Any], path: PathLike) -> None:
    """Write a checkpoint so that a kill leaves the previous one whole."""
    with atomic(path) as staged, staged.open("wb") as file:
        torch.save(checkpoint, file)


class AtomicCheckpointIO(TorchCheckpointIO):
    """Stages a local checkpoint beside its target. Lightning stages it in /tmp, from where a move may be a copy."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            super().save_checkpoint(checkpoint, path, storage_options)
        else:
            write_checkpoint(checkpoint, path)
