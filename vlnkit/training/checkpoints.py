"""Read and write checkpoints safely."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import msgspec
import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO
from msgspec import field

from vlnkit.errors import InputError, MissingFileError, check_format
from vlnkit.utils.reading import PathLike, Stamped
from vlnkit.utils.writing import atomic

FORMAT_VERSION = 2
STAMP = "vlnkit"  # a checkpoint's own entry, whose fields are those of Stamp
NOT_OURS = "was not written by vlnkit. For DUET's files, use from_duet or `vlnkit import-duet`."


class _Section(msgspec.Struct):
    class_path: str
    init_args: dict[str, Any] = field(default_factory=dict)


class RunOptions(msgspec.Struct):
    """Those of a command line's options that are ever read back from its checkpoints."""

    seed_everything: bool | int | None = None
    trainer: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)


class Stamp(Stamped):
    """What a checkpoint or a model folder says about its weights.

    Attributes:
        kind: ``follower`` or ``speaker``.
        class_path: The module's class.
        features: What made each kind of features on which it was trained.
        fingerprints: Their contents, house by house.
        contents: Digests of the tokenizers and frozen models that it was trained with.
        pre_explored: The held-out houses in which it was trained.
        scores: What whole splits gave for exactly these weights.
        data: The class and the arguments of its DataModule.
        options: Those of its run, if the command line trained it.
        phrases: The commonest phrases of a speaker's training text.
    """

    kind: str
    class_path: str
    features: dict[str, dict[str, Any]] = field(default_factory=dict)
    fingerprints: dict[str, dict[str, str]] = field(default_factory=dict)
    contents: dict[str, str] = field(default_factory=dict)
    pre_explored: list[str] = field(default_factory=list)
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    options: RunOptions = field(default_factory=RunOptions)
    phrases: dict[str, float] = field(default_factory=dict)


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


def check_stamp(checkpoint: dict[str, Any], kind: str | None = None, path: object = "The checkpoint") -> Stamp:
    """Refuse what is not a vlnkit checkpoint of this kind of module, and bring an older one up to date, in place."""
    if not isinstance(checkpoint.get(STAMP), dict):
        raise InputError(f"{path} {NOT_OURS}")
    if (version := checkpoint[STAMP].get("format_version")) != 1:
        check_format(path, version, FORMAT_VERSION)
    try:
        stamp = msgspec.convert(checkpoint[STAMP], Stamp)
        settings = msgspec.convert(checkpoint.get("hyper_parameters"), dict[str, Any])
        if data := stamp.options.data or stamp.data:
            stamp.data = msgspec.structs.asdict(msgspec.convert(data, _Section))
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    if kind not in (None, stamp.kind):
        raise InputError(f"{path} holds a {stamp.kind}, but a {kind} is needed here.")
    if version == 1 and settings.get("max_tokens") and settings.get("text_positions"):
        # Version 1 also cut instructions where the position embeddings ended.
        checkpoint["hyper_parameters"]["max_tokens"] = min(settings["max_tokens"], settings["text_positions"])
    return stamp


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
