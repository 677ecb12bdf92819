"""A trained model on disk, with the data that it reads. It is loaded only for its own stage."""

import hashlib
import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from vlnkit.data.modules import R2RDataModule, REVERIEDataModule, SOONDataModule, VLNDataModule
from vlnkit.data.scenes import Scenes
from vlnkit.errors import InputError
from vlnkit.training.checkpoints import STAMP, check_stamp, read_weights
from vlnkit.training.module import VLNModule
from vlnkit.utils.class_paths import require_class
from vlnkit.utils.reading import PathLike

DATA_MODULES: dict[Any, Any] = {module.task: module for module in (R2RDataModule, REVERIEDataModule, SOONDataModule)}


@dataclass(frozen=True)
class Model:
    """A checkpoint, or a folder from the speaker's ``save_pretrained``.

    Attributes:
        data_options: The arguments of ``data_class``.
        judges: Whether it holds a discriminator that has been trained.
    """

    path: Path
    sha256: str
    module_class: Any
    data_class: type[VLNDataModule]
    data_options: dict[str, Any]
    judges: bool

    @classmethod
    def open(cls, path: PathLike, kind: str, task: str | None, data_options: Mapping[str, Any]) -> Self:
        """Read what a ``speaker`` or a ``follower`` says of itself. ``data_options`` replace those of its training."""
        file = Path(path).expanduser().absolute()
        if kind == "speaker" and file.is_dir():
            checkpoint: dict[str, Any] = {STAMP: {"class_path": "vlnkit.InstructionGAN"}}
        else:
            checkpoint = read_weights(file)
            check_stamp(checkpoint, kind, path)
        stored = checkpoint[STAMP].get("options", {}).get("data", {})
        if not stored and task not in DATA_MODULES:
            raise InputError(f"{path} does not say what its task is. Give --task: {', '.join(DATA_MODULES)}.")
        data_class = require_class(stored["class_path"], VLNDataModule, path) if stored else DATA_MODULES[task]
        if task not in (None, data_class.task):
            raise InputError(f"{path} was trained on {data_class.task.upper()}, but this is {str(task).upper()} data.")
        options = {**stored.get("init_args", {}), **data_options}
        if "root" not in options:
            raise InputError(f"{path} does not say where its data is. Give --root, and --{kind}-data if need be.")
        known = {name for base in data_class.__mro__ for name in inspect.signature(base.__init__).parameters}  # type: ignore[misc]
        if unknown := sorted(set(data_options) - known):
            raise InputError(f"{data_class.__name__} has no option {unknown[0]}. Check --{kind}-data.")
        module_class = require_class(checkpoint[STAMP]["class_path"], VLNModule, path)
        return cls(file, file_digest(file), module_class, data_class, options, _judges(checkpoint))

    def data(self) -> VLNDataModule:
        """Make its DataModule."""
        return self.data_class(**self.data_options)

    def load(self, device: torch.device) -> tuple[Any, Scenes]:
        """Give the module, ready for inference, and what it sees."""
        loader = self.module_class.from_pretrained if self.path.is_dir() else self.module_class.load_from_checkpoint
        module = loader(self.path).to(device).eval()
        scenes = self.data().scenes_for(module)
        module.check_scenes(scenes)
        return module, scenes

    @property
    def record(self) -> dict[str, Any]:
        """What identifies it and its inputs."""
        names = ("view_features", "object_features", "object_lists", "caption_encoder", "train_split", "version")
        inputs = {name: str(value) for name in names if (value := self.data_options.get(name))}
        return {"checkpoint": str(self.path), "sha256": self.sha256, **inputs}


def file_digest(path: Path) -> str:
    """Give a file's SHA-256, or that of a folder's files one after another."""
    digest = hashlib.sha256()
    for file in sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]:
        with file.open("rb") as content:
            hashlib.file_digest(content, lambda: digest)
    return digest.hexdigest()


def _judges(checkpoint: Mapping[str, Any]) -> bool:
    if not any(key.startswith("discriminator.") for key in checkpoint.get("state_dict", ())):
        return False
    # A checkpoint from the generator's own stage holds the discriminator's first, random weights.
    return checkpoint.get("global_step", float("inf")) > checkpoint["hyper_parameters"].get("generator_steps", 0)
