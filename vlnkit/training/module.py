"""The Lightning wiring that the follower and the speaker share."""

import inspect
import os
import warnings
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import lightning
import torch
from lightning import LightningModule
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy
from torch import Tensor
from torchmetrics import Metric

from vlnkit.data.batch import Batch
from vlnkit.data.modules import VLNDataModule
from vlnkit.data.scenes import Scenes
from vlnkit.disk import PathLike
from vlnkit.errors import InputError, some
from vlnkit.training.checkpoints import (
    FORMAT_VERSION,
    STAMP,
    AtomicCheckpointIO,
    check_stamp,
    read_weights,
    write_checkpoint,
)
from vlnkit.training.provenance import Sources, check_sources, feature_sources


class VLNModule(LightningModule):
    """Seeds each step, scores each split, and stamps and checks checkpoints.

    Attributes:
        kind: What the module's checkpoints hold.
        selection_score: The score that picks the best checkpoint.
        describes_items: Whether evaluation goes through items instead of instructions.
        architecture: The settings that must be the same for one module's weights to fit another.
        latest_scores: What the latest validation or test gave, for each split.
        trained_on: What made the features on which the weights were trained, where that is known.
        pre_explored: The held-out houses in which the weights were trained on generated paths.
        records_decisions: Whether a follower's predictions include its probabilities at each decision.
        feature_size: The width of the view features that the module reads.
    """

    kind: ClassVar[str]
    selection_score: ClassVar[str]
    describes_items: ClassVar[bool] = False
    architecture: ClassVar[tuple[str, ...]] = ()
    feature_size: int

    def __init__(self) -> None:
        super().__init__()
        self.monitored = self.selection_score
        self.just_stepped = False
        self.latest_scores: dict[str, dict[str, float]] = {}
        self.trained_on: Sources = {}
        self.pre_explored: set[str] = set()
        self.records_decisions = False
        self._scores: dict[str, Metric] = {}
        self._usual_intervals: tuple[Any, Any] | None = None

    @property
    def passes(self) -> int:
        """How many batches of episodes one training step takes."""
        return 1

    @property
    def finished_stage(self) -> str | None:
        """The stage of the latest step, for a module that trains in stages."""
        return None

    @property
    def at_milestone(self) -> bool:
        """Whether the latest step must be validated, whatever the validation interval."""
        return self.global_step == self.trainer.max_steps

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

    def build_scores(self, batch: Batch) -> Metric:
        """Make the metric for one split."""
        raise NotImplementedError

    def evaluate(self, batch: Batch, scores: Metric) -> None:
        """Add a batch, which may be empty, to its split's metric."""
        raise NotImplementedError

    def setup(self, stage: str) -> None:
        strategy = self.trainer.strategy
        if isinstance(strategy, DDPStrategy):
            # Some steps leave a head or a whole network unused, and no buffer ever changes.
            strategy._ddp_kwargs.setdefault("find_unused_parameters", True)
            strategy._ddp_kwargs.setdefault("broadcast_buffers", False)
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")  # torch 2.11 lacks its successor
        if type(strategy.checkpoint_io) is TorchCheckpointIO:
            strategy.checkpoint_io = AtomicCheckpointIO()
        if data := self.datamodule:
            self.check_scenes(data.scenes)

    @property
    def datamodule(self) -> VLNDataModule | None:
        """The Trainer's DataModule, if it is one of ours."""
        data = getattr(self._trainer, "datamodule", None)
        return data if isinstance(data, VLNDataModule) else None

    def on_train_start(self) -> None:
        if data := self.datamodule:
            self.check_scenes(data.scenes)  # again, since a resumed checkpoint arrives after setup
            self.trained_on = feature_sources(data.scenes)
            splits = data.training_splits()
            self.pre_explored |= {item.scan for split in splits for item in data.items(split) if item.pre_explored}
        self.train()  # Lightning leaves modes as they are, and imported models arrive in eval mode

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        if batch.seed is not None:
            torch.manual_seed(batch.seed)
        self.just_stepped = False
        self._restore_intervals()

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.just_stepped = True

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if self.just_stepped and self.at_milestone:
            trainer = self.trainer
            self._usual_intervals = trainer.val_check_batch, trainer.check_val_every_n_epoch
            trainer.val_check_batch, trainer.check_val_every_n_epoch = 1, None

    def on_train_end(self) -> None:
        self._restore_intervals()

    def _restore_intervals(self) -> None:
        if self._usual_intervals:
            self.trainer.val_check_batch, self.trainer.check_val_every_n_epoch = self._usual_intervals
            self._usual_intervals = None

    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        if batch.split not in self._scores:
            # NCCL gathers only from the GPU, and some other devices have no float64.
            self._scores[batch.split] = self.build_scores(batch).to(self.device if self.on_gpu else "cpu")
        self.evaluate(batch, self._scores[batch.split])

    def on_validation_epoch_start(self) -> None:
        self._scores.clear()

    def on_validation_epoch_end(self) -> None:
        if self.trainer.sanity_checking:
            return
        for split, metric in self._scores.items():
            self.monitored = f"{split}/{self.selection_score}"
            scores = metric.compute()
            self.latest_scores[split] = {name: float(value) for name, value in scores.items()}
            for name, value in scores.items():
                # The metric has already gathered every process, so all log one value.
                self.log(f"{split}/{name}", value.float(), prog_bar=name == self.selection_score, sync_dist=True)

    def test_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.validation_step(batch, batch_idx, dataloader_idx)

    def on_test_epoch_start(self) -> None:
        self.on_validation_epoch_start()

    def on_test_epoch_end(self) -> None:
        self.on_validation_epoch_end()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        name = f"{type(self).__module__}.{type(self).__qualname__}"
        stamp = {"format_version": FORMAT_VERSION, "kind": self.kind, "class_path": name, "features": self.trained_on}
        checkpoint.setdefault(STAMP, {}).update(stamp, pre_explored=sorted(self.pre_explored))

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_stamp(checkpoint, self.kind)
        self.trained_on = checkpoint[STAMP].get("features", {})
        self.pre_explored = set(checkpoint[STAMP].get("pre_explored", ()))
        if self._trainer and self.trainer.state.fn == "fit" and checkpoint.get("optimizer_states"):
            stored, asked = (each.get("optimizer", "adamw") for each in (checkpoint["hyper_parameters"], self.hparams))
            if stored != asked:
                raise InputError(
                    f"The checkpoint was trained with optimizer={stored}, not {asked}. Resume with --ckpt_path alone, "
                    "or take only its weights with --init_from."
                )

    def save(self, path: PathLike) -> None:
        """Write the weights and settings, without a Trainer, as a checkpoint for :meth:`load_from_checkpoint`."""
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

    def write_predictions(self, path: PathLike, predictions: list[Any], data: VLNDataModule) -> None:
        """Write what ``predict_step`` gave for ``data``'s ``predict_split`` as one file."""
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
