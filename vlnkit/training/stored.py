"""How both models are stored and loaded, and what they remember of their training."""

import inspect
import os
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import lightning
from lightning import LightningModule
from torch import Tensor

from vlnkit.data.modules import VLNDataModule
from vlnkit.data.scenes import Scenes
from vlnkit.errors import InputError, some
from vlnkit.training.checkpoints import (
    FORMAT_VERSION,
    STAMP,
    check_stamp,
    read_weights,
    write_checkpoint,
)
from vlnkit.training.provenance import Sources, check_sources, feature_sources
from vlnkit.utils.reading import PathLike


class StoredModule(LightningModule):
    """Stamps and checks checkpoints.

    Attributes:
        kind: What the module's checkpoints hold.
        architecture: The settings that must be the same for one module's weights to fit another.
        latest_scores: What the latest validation or test gave, for each split.
        trained_on: What made the features on which the weights were trained, where that is known.
        pre_explored: The held-out houses in which the weights were trained.
        feature_size: The width of the view features that the module reads.
    """

    kind: ClassVar[str]
    architecture: ClassVar[tuple[str, ...]] = ()
    feature_size: int

    def __init__(self) -> None:
        super().__init__()
        self.latest_scores: dict[str, dict[str, float]] = {}
        self.trained_on: Sources = {}
        self.pre_explored: set[str] = set()

    def note_training_data(self, data: VLNDataModule) -> None:
        """Remember the features and the held-out houses on which training is about to start."""
        self.check_scenes(data.scenes)  # again, since a resumed checkpoint arrives after setup
        self.trained_on = feature_sources(data.scenes)
        self.pre_explored |= data.pre_explored_houses()

    def keep_settings(self) -> None:
        """Turn paths and tuples among the saved hyperparameters into plain data, which loads safely."""
        for name, value in self.hparams.items():
            if isinstance(value, os.PathLike | tuple):
                self.hparams[name] = list(value) if isinstance(value, tuple) else os.fspath(value)
        self._hparams_initial = dict(self.hparams)

    def check_scenes(self, scenes: Scenes) -> None:
        """Refuse features that do not fit the model."""
        if scenes.feature_size != self.feature_size:
            raise InputError(
                f"The model reads view features of width {self.feature_size}, but the data gives "
                f"{scenes.feature_size}. Set feature_size alike on both."
            )
        check_sources(self.trained_on, scenes)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        name = f"{type(self).__module__}.{type(self).__qualname__}"
        stamp = {"format_version": FORMAT_VERSION, "kind": self.kind, "class_path": name, "features": self.trained_on}
        checkpoint.setdefault(STAMP, {}).update(stamp, pre_explored=sorted(self.pre_explored))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_stamp(checkpoint, self.kind)
        self.trained_on = checkpoint[STAMP].get("features", {})
        self.pre_explored = set(checkpoint[STAMP].get("pre_explored", ()))

    def save(self, path: PathLike) -> None:
        """Write the weights and settings, without a Trainer, as a checkpoint for ``load_from_checkpoint``."""
        checkpoint = {
            "state_dict": self.state_dict(),
            "hyper_parameters": dict(self.hparams),
            "pytorch-lightning_version": lightning.__version__,
        }
        self.on_save_checkpoint(checkpoint)
        write_checkpoint(checkpoint, path)

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, map_location: Any = "cpu", **settings: Any) -> Self:  # type: ignore[override]
        """Rebuild a module from its checkpoint. ``settings`` replace the stored ones."""
        checkpoint = read_weights(checkpoint_path)
        check_stamp(checkpoint, cls.kind, checkpoint_path)
        strict = settings.pop("strict", True) is not False
        settings.pop("weights_only", None)  # always so
        stored, signature = checkpoint["hyper_parameters"], inspect.getfullargspec(cls.__init__)
        if signature.varkw is None:  # a subclass that takes only some settings fixes the others itself
            stored = {name: value for name, value in stored.items() if name in signature.args + signature.kwonlyargs}
        try:
            module = cls(**stored | settings)
        except TypeError as error:
            writer = checkpoint[STAMP]["class_path"]
            raise InputError(
                f"{checkpoint_path} holds a {writer}, which {cls.__name__} cannot rebuild: {error}"
            ) from error
        module.on_load_checkpoint(checkpoint)
        module.load_state_dict(checkpoint["state_dict"], strict=strict)
        return module.to(map_location or "cpu")

    def load_weights(self, path: PathLike, complete: bool = False, new_features: bool = False) -> None:
        """Take the weights in a file, and nothing else in it.

        Args:
            path: The file.
            complete: Refuse a file that lacks any weight that inference uses.
            new_features: Accept other features than the weights were trained on, with a new input layer if their
                width differs.
        """
        raise NotImplementedError

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        expected = self.state_dict()
        check_shapes(state_dict, expected, "The checkpoint")
        if strict and (missing := [key for key in expected if key not in state_dict]):
            raise InputError(f"The checkpoint lacks {some(missing)}. It is damaged, or from a model with other parts.")
        if strict and (unknown := [key for key in state_dict if key not in expected]):
            raise InputError(f"The model has no place for the checkpoint's {some(unknown)}. Use the same settings.")
        return super().load_state_dict(state_dict, strict=False, assign=assign)


def check_shapes(found: Mapping[str, Tensor], expected: Mapping[str, Tensor], source: object) -> None:
    """Refuse weights of another size than the model's."""
    for key, tensor in found.items():
        if key in expected and tensor.shape != expected[key].shape:
            raise InputError(
                f"{source} does not fit the model: {key} is {list(tensor.shape)} there and "
                f"{list(expected[key].shape)} here. Give the model the sizes that the weights were trained with."
            )
