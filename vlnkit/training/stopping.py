"""End a run that has diverged, or that is told to end, without losing its work. Every module brings these along."""

import signal
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.trainer.states import TrainerFn
from torch import Tensor, nn

from vlnkit.errors import InputError, some
from vlnkit.utils.progress import say

BATCHES_BETWEEN_READS = 20  # reading a loss waits for the GPU
OVERFLOWS_IN_A_ROW = 5  # fp16 skips a batch that overflows, but weights that overflow on so many will not recover
ADVICE = "Checkpoints from before are kept. Resume one with a lower learning rate, or in bf16 or fp32."


def require_finite_weights(module: nn.Module, advice: str = ADVICE) -> None:
    """Refuse a module that has an infinite or NaN weight."""
    weights = {name: each for name, each in module.named_parameters() if each.is_floating_point()}
    if broken := [name for name, each in weights.items() if not each.isfinite().all()]:
        raise InputError(f"The weights {some(broken)} are not finite. {advice}")


class RequireFinite(Callback):
    """Stops at a loss that is not finite, before anything is validated or saved, and runs no such weights."""

    def __init__(self, scales_loss: bool) -> None:
        self.limit = OVERFLOWS_IN_A_ROW if scales_loss else 1
        self._unread: list[tuple[int, Tensor | None]] = []
        self._step = self._in_a_row = 0

    def on_train_batch_start(self, trainer: Trainer, *args: Any) -> None:
        self._step = trainer.global_step + 1

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *args: Any) -> None:
        self._unread.append((self._step, outputs.get("loss") if isinstance(outputs, Mapping) else None))
        if len(self._unread) >= BATCHES_BETWEEN_READS:
            self._read_losses(trainer)

    def on_save_checkpoint(self, trainer: Trainer, *args: Any) -> None:
        self._read_losses(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._read_losses(trainer)
        require_finite_weights(pl_module)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == TrainerFn.FITTING:
            self.on_train_end(trainer, pl_module)
        else:
            self.on_predict_start(trainer, pl_module)

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        require_finite_weights(pl_module, "Their training diverged, so use an earlier checkpoint.")

    on_train_start = on_test_start = on_predict_start

    def _read_losses(self, trainer: Trainer) -> None:
        if not self._unread:
            return
        losses = [(step, loss.detach()) for step, loss in self._unread if loss is not None]
        self._unread, fault = [], None
        finite = torch.stack([loss for _, loss in losses]).isfinite().tolist() if losses else []
        for (step, loss), is_finite in zip(losses, finite, strict=True):
            self._in_a_row = 0 if is_finite else self._in_a_row + 1
            if self._in_a_row >= self.limit and not fault:
                fault = f"The loss was {loss.item()} at step {step:,}."
        if trainer.strategy.reduce_boolean_decision(fault is not None, all=False):
            raise InputError(f"{fault or 'The loss was not finite on another process.'} {ADVICE}")


class SavesLast(Callback):
    """A callback that keeps the checkpoint from which a run resumes."""

    def save_last(self, trainer: Trainer) -> Path:
        """Write that checkpoint now, and give its path."""
        raise NotImplementedError


class StopBetweenSteps(Callback):
    """Lets training stop only between optimiser steps. SIGTERM saves a checkpoint there, and exits with 143.

    Lightning's own handler saves nothing, exits with 0, and talks to the other processes at whatever point the signal
    arrives. This one only takes note, and the processes agree after each batch.
    """

    def __init__(self) -> None:
        self._users_handler = signal.getsignal(signal.SIGTERM)  # Lightning adds its own later, and restores this one
        self._step_before = 0
        self._stop_deferred = self._signalled = self._saved = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._listen(trainer, lambda: setattr(self, "_signalled", True))

    def on_train_batch_start(self, trainer: Trainer, *args: Any) -> None:
        if self._saved:
            _exit()
        self._step_before = trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        # A callback such as max_time's may ask to stop while gradients are half accumulated.
        self._stop_deferred, trainer.should_stop = self._stop_deferred or trainer.should_stop, False
        if trainer.global_step > self._step_before:
            self._stop_deferred, trainer.should_stop = False, self._stop_deferred
            self._save_if_signalled(trainer)

    def on_validation_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        # The validation goes on, since a resumed run would skip it.
        if trainer.state.fn == TrainerFn.FITTING and trainer.global_step > self._step_before:
            self._save_if_signalled(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._save_if_signalled(trainer)
        if self._saved:
            _exit()

    def on_sanity_check_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step_before = trainer.global_step

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != TrainerFn.FITTING:
            self._listen(trainer, _exit)

    on_validation_start = on_test_start = on_predict_start

    def _listen(self, trainer: Trainer, react: Callable[[], None]) -> None:
        def handle(number: int, frame: Any) -> None:
            if callable(self._users_handler):
                self._users_handler(number, frame)
            if launcher := trainer.strategy.launcher:
                launcher.kill(number)
            react()

        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handle)
        if trainer.received_sigterm:  # just before now, when there was nothing to save
            _exit()

    def _save_if_signalled(self, trainer: Trainer) -> None:
        if self._saved or not trainer.strategy.reduce_boolean_decision(self._signalled, all=False):
            return
        self._saved, path = True, None
        if keepers := [each for each in trainer.checkpoint_callbacks if isinstance(each, SavesLast)]:
            path = keepers[0].save_last(trainer)
        elif isinstance(lightnings := trainer.checkpoint_callback, ModelCheckpoint) and lightnings.dirpath:
            path = Path(lightnings.dirpath, f"terminated-step={trainer.global_step}.ckpt")
            trainer.save_checkpoint(f"{lightnings.dirpath}/{path.name}", weights_only=False)
        if trainer.is_global_zero:
            saved = f"Resume from {path}." if path else "Checkpointing is off, so nothing was saved."
            say(f"SIGTERM ends the run at step {trainer.global_step:,}, after any validation that is due. {saved}")


def _exit() -> NoReturn:
    raise SystemExit(128 + signal.SIGTERM)
