"""Tell the user how a run is going."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from torch import Tensor

from vlnkit.training.module import VLNModule
from vlnkit.utils.progress import Progress, say


class ShowProgress(ProgressBar):
    """Shows a whole run's step, loss, rate and time left: as a bar on a terminal, and as plain lines in a file."""

    def __init__(self) -> None:
        super().__init__()
        self.enabled = True
        self._open: list[Progress] = []  # training's, and above it an evaluation's
        self._losses: list[Tensor] = []
        self._loss = ""

    def enable(self) -> None:
        self.enabled = self.trainer.is_global_zero

    def disable(self) -> None:
        self.enabled = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, VLNModule)
        self._begin("Training", pl_module.last_step, "step", note=self._note, initial=trainer.global_step)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *args: Any) -> None:
        if self.enabled and isinstance(outputs, Mapping) and "loss" in outputs:
            self._losses.append(outputs["loss"].detach())
        progress = self._open[0]
        if (steps := trainer.global_step - progress.n) and self.enabled:
            progress.update(steps)
            if not self._loss:  # a first line at once shows that the job is alive
                progress.refresh()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        batches = trainer.num_sanity_val_batches if trainer.sanity_checking else trainer.num_val_batches
        self._begin("Validating", sum(batches), "batch", leave=not self._open)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin("Testing", sum(trainer.num_test_batches), "batch")

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin("Predicting", sum(trainer.num_predict_batches), "batch")

    def on_predict_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self._open[-1].update()

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._open.pop().close()

    on_validation_batch_end = on_test_batch_end = on_predict_batch_end
    on_train_end = on_validation_end = on_test_end = on_predict_end

    def on_exception(self, *args: Any) -> None:
        while self._open:
            self._open.pop().close()

    def _begin(self, description: str, total: float, unit: str, **options: Any) -> None:
        known = None if total == math.inf else total
        # Without smoothing, the time left allows for the validations between steps.
        self._open.append(Progress(description, known, unit, smoothing=0, disable=not self.enabled, **options))

    def _note(self) -> str:
        """Give the mean loss since it was last shown, and whatever else the module logs for the bar."""
        if self._losses:
            # Lightning has divided each batch's loss among the accumulated ones.
            mean = torch.stack(self._losses).float().mean().item() * self.trainer.accumulate_grad_batches
            self._losses, self._loss = [], f"loss {mean:.4g}"
        logged = self.trainer.progress_bar_metrics if self._loss else {}
        others = [f"{name} {value:.4g}" for name, value in logged.items() if not name.endswith("loss")]
        return ", ".join([self._loss, *others])


class ReportScores(Callback):
    """Prints each validation's scores during training, where a progress bar would overwrite them."""

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, VLNModule)
        if trainer.is_global_zero and not trainer.sanity_checking:
            for split in pl_module.split_tasks:
                line = ", ".join(f"{name} {value:.4g}" for name, value in pl_module.latest_scores[split].items())
                say(f"Step {trainer.global_step:,}, {split}: {line}")
