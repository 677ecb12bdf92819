"""The Lightning wiring that the follower and the speaker share."""

import math
import warnings
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import torch
from lightning import Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from torch.optim import Optimizer
from torchmetrics import Metric

from vlnkit.data.batch import Batch
from vlnkit.data.modules import VLNDataModule
from vlnkit.data.needs import DataNeeds
from vlnkit.errors import InputError
from vlnkit.training.checkpoints import AtomicCheckpointIO
from vlnkit.training.muon import OptimizerName, build_optimizer
from vlnkit.training.optimizing import clip_gradients
from vlnkit.training.stored import StoredModule
from vlnkit.utils.reading import PathLike


class VLNModule(StoredModule):
    """Seeds each step, and scores each split.

    Attributes:
        selection_score: The score that picks the best checkpoint.
        clips_each_group: Whether each of the optimiser's groups is clipped by its own norm, or all by one.
        records_decisions: Whether a follower's predictions include its probabilities at each decision.
    """

    selection_score: ClassVar[str]
    clips_each_group: ClassVar[bool] = False

    def __init__(self) -> None:
        super().__init__()
        self.monitored = self.selection_score
        self.just_stepped = False
        self.records_decisions = False
        self._scores: dict[str, Metric] = {}
        self._usual_intervals: tuple[Any, Any] | None = None

    @property
    def data_needs(self) -> DataNeeds:
        """What the module asks of its DataModule."""
        return DataNeeds(self.feature_size)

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
        return self.global_step == self.trainer.max_steps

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
    def attached_trainer(self) -> Trainer | None:
        """The Trainer, or None for a module that is used without one."""
        try:
            return self.trainer
        except RuntimeError:
            return None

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

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self.attached_trainer and self.trainer.state.fn == "fit" and checkpoint.get("optimizer_states"):
            stored, asked = (each.get("optimizer", "adamw") for each in (checkpoint["hyper_parameters"], self.hparams))
            if stored != asked:
                raise InputError(
                    f"The checkpoint was trained with optimizer={stored}, not {asked}. Resume with --ckpt_path alone, "
                    "or take only its weights with --init_from."
                )

    def write_predictions(self, path: PathLike, predictions: list[Any], data: VLNDataModule) -> None:
        """Write what ``predict_step`` gave for ``data``'s ``predict_split`` as one file."""
        raise NotImplementedError
