"""A trained model on disk, with the data that it reads. It is loaded only for its own stage."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from vlnkit.data.base import VLNDataModule
from vlnkit.data.scenes import Scenes
from vlnkit.errors import InputError
from vlnkit.training.module import VLNModule
from vlnkit.training.saved import Saved
from vlnkit.utils.cache import digest
from vlnkit.utils.reading import PathLike


@dataclass(frozen=True)
class Model:
    """A checkpoint or a model folder. It holds no weights, so that it passes cheaply to other processes.

    Attributes:
        data_options: The arguments of ``data_class``.
        task: The one of its tasks that is in use.
        judges: Whether it holds a discriminator that has been trained.
        pre_explored: The held-out houses in which it was trained.
    """

    path: Path
    sha256: str
    module_class: type[VLNModule]
    data_class: type[VLNDataModule]
    data_options: dict[str, Any]
    task: str
    judges: bool
    pre_explored: list[str]

    @classmethod
    def open(
        cls, source: PathLike, kind: str, task: str | None, data_options: Mapping[str, Any], trust: bool = False
    ) -> Self:
        """Read what a ``speaker`` or a ``follower`` says of itself. ``data_options`` replace those of its training."""
        saved = Saved.open(source, kind, trust=trust)
        module_class = saved.module_class(VLNModule)
        data_class, options = saved.data_arguments(data_options, task=task)
        tasks = [part.task for part in data_class(**options).parts]
        if task is None and len(tasks) > 1:
            raise InputError(f"{source} was trained on several tasks. Choose one with --task: {', '.join(tasks)}.")
        if task not in (None, *tasks):
            raise InputError(
                f"{source} was trained on {', '.join(tasks).upper()}, but this is {str(task).upper()} data."
            )
        known = (task or tasks[0], _judges(saved.checkpoint), saved.stamp.pre_explored)
        return cls(saved.path, digest(saved.path), module_class, data_class, options, *known)

    def data(self) -> VLNDataModule:
        """Make its task's DataModule."""
        return next(part for part in self.data_class(**self.data_options).parts if part.task == self.task)

    def load(self, device: torch.device) -> tuple[Any, Scenes]:
        """Give the module, ready for inference, and what it sees."""
        module = self.module_class.load_from_checkpoint(self.path).to(device).eval()
        scenes = self.data_class(**self.data_options).scenes_for(module)
        module.check_scenes(scenes)
        return module, scenes

    @property
    def record(self) -> dict[str, Any]:
        """What identifies it and its inputs."""
        names = ("view_features", "object_features", "object_lists", "caption_encoder", "train_split", "version")
        inputs = {name: str(value) for name in names if (value := self.data_options.get(name))}
        marked = {"pre_explored": self.pre_explored} if self.pre_explored else {}
        return {"checkpoint": str(self.path), "sha256": self.sha256, **inputs, **marked}


def _judges(checkpoint: Mapping[str, Any]) -> bool:
    if not any(key.startswith("discriminator.") for key in checkpoint.get("state_dict", ())):
        return False
    # A checkpoint from the generator's own stage holds the discriminator's first, random weights.
    return checkpoint.get("global_step", float("inf")) > checkpoint["hyper_parameters"].get("generator_steps", 0)
