"""The Lightning wiring that the follower and the speaker share."""

import inspect
import math
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar

import torch
from lightning.pytorch.callbacks import LearningRateFinder, StochasticWeightAveraging, WeightAveraging
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from torch.optim import Optimizer
from torchmetrics import Metric

from vlnkit.data.base import VLNDataModule
from vlnkit.data.batch import Batch
from vlnkit.data.needs import DataNeeds
from vlnkit.errors import InputError
from vlnkit.tasks import Task, get_task
from vlnkit.training.checkpoints import AtomicCheckpointIO
from vlnkit.training.muon import OptimizerName, build_optimizer
from vlnkit.training.optimizing import clip_gradients
from vlnkit.training.resuming import ResumeAsAsked
from vlnkit.training.stopping import RequireFinite, StopBetweenSteps, require_finite_weights
from vlnkit.training.stored import StoredModule
from vlnkit.utils.reading import PathLike

SELECTION_MEAN = "selection_mean"


class VLNModule(StoredModule):
    """Seeds each step, guards the run, and scores each split.

    Attributes:
        selection_score: The score that picks the best checkpoint. None leaves the choice to each split's task.
        score_settings: The settings that change what the scores mean.
        clips_each_group: Whether each of the optimiser's groups is clipped by its own norm, or all by one.
        records_decisions: Whether a follower's predictions include its probabilities at each decision.
        split_tasks: The task of each split in the latest validation or test.
        selected: The logged scores whose mean picks the best checkpoint.
    """

    selection_score: ClassVar[str | None] = None
    score_settings: ClassVar[tuple[str, ...]] = ()
    clips_each_group: ClassVar[bool] = False

    def __init__(self) -> None:
        super().__init__()
        self.records_decisions = False
        self.split_tasks: dict[str, Task] = {}
        self.selected: list[str] = []
        self._step_before: float = math.inf
        self._scores: dict[str, Metric] = {}
        self._usual_intervals: tuple[Any, Any] | None = None

    @property
    def data_needs(self) -> DataNeeds:
        """What the module asks of its DataModule."""
        return DataNeeds(self.feature_size)

    @property
    def monitored(self) -> str:
        """The name under which the score that picks the best checkpoint is logged."""
        return self.selected[0] if len(self.selected) == 1 else SELECTION_MEAN

    @property
    def just_stepped(self) -> bool:
        """Whether the latest batch ended with an optimiser step."""
        return self.global_step > self._step_before

    @property
    def finished_stage(self) -> str | None:
        """The stage of the latest step, for a module that trains in stages."""
        return None

    @property
    def last_step(self) -> float:
        """The step at which training is planned to end, which is infinite if only a callback can end it."""
        steps = self.trainer.estimated_stepping_batches
        return math.inf if steps < 0 else steps

    @property
    def at_milestone(self) -> bool:
        """Whether the latest step must be validated, whatever the validation interval."""
        trainer = self.trainer
        last_epoch_ends = trainer.is_last_batch and trainer.current_epoch + 1 == trainer.max_epochs
        return self.global_step == trainer.max_steps or last_epoch_ends

    def is_lower_better(self, logged: str) -> bool:
        """Tell whether a better model lowers a logged score, such as ``val_unseen/ne``."""
        split, _, name = logged.rpartition("/")
        return split in self.split_tasks and name in self.split_tasks[split].lower_is_better

    def build_scores(self, batch: Batch) -> Metric:
        """Make the metric for one split."""
        raise NotImplementedError

    def evaluate(self, batch: Batch, scores: Metric) -> None:
        """Add a batch, which may be empty, to its split's metric."""
        raise NotImplementedError

    def setup(self, stage: str) -> None:
        self._check_trainer(stage)
        self._add_guards()
        strategy = self.trainer.strategy
        if isinstance(strategy, DDPStrategy):
            # Some steps leave a head or a whole network unused, and no buffer ever changes. Lightning has no public way
            # to say so once the Trainer is made.
            strategy._ddp_kwargs.setdefault("find_unused_parameters", True)
            strategy._ddp_kwargs.setdefault("broadcast_buffers", False)
            warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")  # torch 2.11 lacks its successor
        if type(strategy.checkpoint_io) is TorchCheckpointIO:
            strategy.checkpoint_io = AtomicCheckpointIO()
        if data := self.datamodule:
            self.check_scenes(data.scenes)

    def _check_trainer(self, stage: str) -> None:
        """Refuse those of Lightning's features that would fail, or give wrong weights without a word."""
        trainer: Any = self.trainer
        if trainer.precision in ("bf16-true", "16-true", "64-true"):
            raise InputError(
                f"precision={trainer.precision} would cast every weight, and any rotary tables. "
                "Use bf16-mixed, 16-mixed or 32-true."
            )
        callbacks = trainer.callbacks if stage == "fit" else []
        if any(isinstance(callback, StochasticWeightAveraging) for callback in callbacks):
            raise InputError("StochasticWeightAveraging's average reaches no checkpoint. Use WeightAveraging instead.")
        quantised = not all(weight.is_floating_point() for weight in self.parameters())
        if quantised and any(isinstance(callback, WeightAveraging) for callback in callbacks):
            raise InputError("Quantised weights cannot be averaged. Leave out WeightAveraging, or the quantization.")

    def _add_guards(self) -> None:
        """Surround the Trainer's callbacks with ours. ``configure_callbacks`` could not set their order."""
        trainer: Any = self.trainer
        first = [ResumeAsAsked(self.datamodule), RequireFinite(scales_loss=self.loss_scaler is not None)]
        guards = (ResumeAsAsked, RequireFinite, StopBetweenSteps)
        others = [callback for callback in trainer.callbacks if not isinstance(callback, guards)]
        trainer.callbacks = [*first, *others, StopBetweenSteps()]

    def idle_settings(self) -> dict[str, str]:
        """Name the settings that do nothing beside the others, each with the reason. A new run refuses them if set."""
        return {}

    def idle_changes(self) -> Iterator[tuple[str, Any, str]]:
        """Give each idle setting that differs from its default, with that default and the reason."""
        signatures = [
            inspect.signature(vars(base)["__init__"]) for base in type(self).__mro__ if "__init__" in vars(base)
        ]
        for name, reason in self.idle_settings().items():
            default = next(each.parameters[name].default for each in signatures if name in each.parameters)
            if self.hparams[name] != default:
                yield name, default, reason

    def on_fit_start(self) -> None:
        trainer: Any = self.trainer
        if not trainer.ckpt_path:  # a run that has begun keeps its settings
            for name, default, reason in self.idle_changes():
                raise InputError(
                    f"{name} is {self.hparams[name]!r}, but it does nothing {reason}. Set it back to {default!r}."
                )
        if any(isinstance(callback, LearningRateFinder) for callback in trainer.callbacks):
            trainer.strategy.setup_optimizers(trainer)  # the old schedule would put the old rate back

    @property
    def loss_scaler(self) -> torch.amp.GradScaler | None:
        """What scales the loss in fp16."""
        trainer = self.attached_trainer
        return getattr(trainer.precision_plugin, "scaler", None) if trainer else None

    @property
    def datamodule(self) -> VLNDataModule | None:
        """The Trainer's DataModule, if it is one of ours."""
        data = getattr(self.attached_trainer, "datamodule", None)
        return data if isinstance(data, VLNDataModule) else None

    def scheduled_optimizer(
        self,
        name: OptimizerName,
        groups: Any,
        networks: Iterable[nn.Module],
        share: Callable[[int], float],
        **adamw: Any,
    ) -> Any:
        """Give what ``configure_optimizers`` returns: an optimiser whose rates are multiplied by ``share(step)``."""
        # The fused kind undoes fp16's loss scale itself, after the gradients have been clipped.
        optimizer = build_optimizer(name, groups, networks, fused=self.loss_scaler is None, **adamw)
        # In a function of its own, since a checkpoint would store and restore the attributes of any other callable.
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: share(step))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def configure_gradient_clipping(
        self, optimizer: Optimizer, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        if gradient_clip_val:  # Lightning's own way refuses a fused optimiser in bf16, where nothing is scaled
            groups = [group["params"] for group in optimizer.param_groups]
            sets = groups if self.clips_each_group else [[weight for group in groups for weight in group]]
            clip_gradients(sets, gradient_clip_val, by_value=gradient_clip_algorithm == "value")

    def on_train_start(self) -> None:
        if data := self.datamodule:
            self.note_training_data(data)
        self.train()  # Lightning leaves modes as they are, and imported models arrive in eval mode

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        if batch.seed is not None:
            # Seeding every kind of device takes milliseconds, even where there is none.
            (torch.default_generator if self.device.type == "cpu" else torch).manual_seed(batch.seed)
        self._step_before = self.global_step
        self._restore_intervals()

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        if self.just_stepped and self.at_milestone:
            trainer = self.trainer
            self._usual_intervals = trainer.val_check_batch, trainer.check_val_every_n_epoch
            if trainer.val_check_batch is None and self.global_step >= self.last_step:
                trainer.should_stop = True  # which alone overrules an interval of time
            trainer.val_check_batch, trainer.check_val_every_n_epoch = 1, None

    def on_train_end(self) -> None:
        self._restore_intervals()

    def _restore_intervals(self) -> None:
        if self._usual_intervals:
            self.trainer.val_check_batch, self.trainer.check_val_every_n_epoch = self._usual_intervals
            self._usual_intervals = None

    def validation_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        if batch.split not in self._scores:
            self.split_tasks[batch.split] = get_task(batch.task or batch.items[0].task)
            # NCCL gathers only from the GPU, and some other devices have no float64.
            self._scores[batch.split] = self.build_scores(batch).to(self.device if self.on_gpu else "cpu")
        self.evaluate(batch, self._scores[batch.split])

    def on_validation_epoch_start(self) -> None:
        self._scores.clear()
        self.split_tasks = {}

    def on_validation_epoch_end(self) -> None:
        if self.trainer.sanity_checking:
            return
        asked = self.datamodule.selection_splits() if self.datamodule and not self.trainer.testing else []
        splits = [split for split in asked if split in self._scores] or list(self._scores)[-1:]
        self.selected = [
            f"{split}/{self.selection_score or self.split_tasks[split].selection_score}" for split in splits
        ]
        logged: dict[str, float] = {}
        for split, metric in self._scores.items():
            self.latest_scores[split] = {name: float(value) for name, value in metric.compute().items()}
            logged |= {f"{split}/{name}": value for name, value in self.latest_scores[split].items()}
        if len(self.selected) > 1 and logged.keys() >= set(self.selected):
            logged[SELECTION_MEAN] = sum(logged[name] for name in self.selected) / len(self.selected)
        for name, value in logged.items():
            # The metric has already gathered every process, so all log one value.
            self.log(name, value, prog_bar=name == self.monitored, sync_dist=True)

    def test_step(self, batch: Batch, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.validation_step(batch, batch_idx, dataloader_idx)

    def on_test_epoch_start(self) -> None:
        self.on_validation_epoch_start()

    def on_test_epoch_end(self) -> None:
        self.on_validation_epoch_end()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        require_finite_weights(self)
        super().on_save_checkpoint(checkpoint)

    def write_predictions(self, path: PathLike, predictions: list[Any], data: VLNDataModule) -> None:
        """Write what ``predict_step`` gave for the ``predict_split`` of one task's DataModule as one file."""
        raise NotImplementedError
