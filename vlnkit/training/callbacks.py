"""Keep what a run produces: checkpoints, options, scores and predictions."""

import itertools
import math
import signal
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, RichProgressBar
from lightning.pytorch.trainer.states import TrainerFn

from vlnkit.errors import InputError
from vlnkit.training.checkpoints import STAMP
from vlnkit.training.module import VLNModule
from vlnkit.utils.progress import say
from vlnkit.utils.reading import PathLike
from vlnkit.utils.writing import write_text


class KeepCheckpoints(Checkpoint):
    """Writes ``best.ckpt`` and ``last.ckpt`` under the Trainer's ``default_root_dir``.

    A module that trains in stages also gets ``best-<stage>.ckpt``. A run that does not resume first moves any
    checkpoints in the folder to ``previous-<n>/``.

    Args:
        monitor: The logged score to maximise. By default the module's own choice on the last validation split.
        every_n_steps: Also write ``last.ckpt`` this often between validations.
    """

    def __init__(self, monitor: str | None = None, every_n_steps: int = 1000) -> None:
        self.monitor, self.every_n_steps = monitor, every_n_steps
        self.best: dict[str, float] = {}
        self._saved_step = -1

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        folder = Path(trainer.default_root_dir)
        resumed_here = trainer.ckpt_path is not None and Path(trainer.ckpt_path).resolve().parent == folder.resolve()
        if resumed_here:
            return
        self.best = {}  # the scores in a checkpoint from elsewhere describe files that are not in this folder
        old = [*folder.glob("best*.ckpt"), *folder.glob("last.ckpt")]
        if old and trainer.is_global_zero:
            aside = next(path for n in itertools.count(1) if not (path := folder / f"previous-{n}").exists())
            aside.mkdir()
            for path in old:
                path.rename(aside / path.name)
            say(f"Moved an earlier run's checkpoints to {aside}.")

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any) -> None:
        assert isinstance(pl_module, VLNModule)
        if pl_module.just_stepped and trainer.global_step % self.every_n_steps == 0:
            self._save(trainer, "last")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, VLNModule)
        if trainer.state.fn != TrainerFn.FITTING or trainer.sanity_checking:
            return
        monitor = self.monitor or pl_module.monitored
        if monitor not in trainer.callback_metrics:
            self._save(trainer, "last")
            raise InputError(f"{monitor} is not logged. Monitor one of {', '.join(trainer.callback_metrics)}.")
        score = float(trainer.callback_metrics[monitor])
        names = ["best", *([f"best-{pl_module.finished_stage}"] if pl_module.finished_stage else [])]
        improved = [name for name in names if score > self.best.get(name, -math.inf)]
        self.best |= dict.fromkeys(improved, score)
        for name in improved:
            self._save(trainer, name)
        if pl_module.just_stepped:  # gradients that are half accumulated cannot be resumed
            self._save(trainer, "last")

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._saved_step != trainer.global_step:
            self._save(trainer, "last")

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = dict(state_dict["best"])

    def _save(self, trainer: Trainer, name: str) -> None:
        if not getattr(trainer, "fast_dev_run", False):
            trainer.save_checkpoint(Path(trainer.default_root_dir, f"{name}.ckpt"), weights_only=False)
        if name == "last":
            self._saved_step = trainer.global_step


class KeepOptions(Callback):
    """Writes a run's options to ``config.yaml``, and into its checkpoints so that ``--ckpt_path`` alone resumes."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.logger and (folder := trainer.log_dir) and trainer.is_global_zero:
            write_text(Path(folder, "config.yaml"), yaml.safe_dump(self.options, sort_keys=False))

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        kept = {key: self.options[key] for key in ("seed_everything", "trainer", "data")}
        checkpoint.setdefault(STAMP, {})["options"] = kept


class ReportScores(Callback):
    """Prints each validation's scores during training, where a progress bar would overwrite them."""

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, VLNModule)
        if trainer.is_global_zero and not trainer.sanity_checking:
            for split, scores in pl_module.latest_scores.items():
                line = ", ".join(f"{name} {value:.4g}" for name, value in scores.items())
                say(f"Step {trainer.global_step:,}, {split}: {line}")


class EpochProgress(RichProgressBar):
    """Lightning's bar, for runs that end at a step: its own would count to epoch -2."""

    def _get_train_description(self, current_epoch: int) -> str:
        trainer = self.trainer
        if trainer.max_steps < 0:
            return f"Epoch {current_epoch + 1}"
        epochs = math.ceil(trainer.max_steps * trainer.accumulate_grad_batches / trainer.num_training_batches)
        return f"Epoch {current_epoch + 1}/{epochs}"


class WritePredictions(Callback):
    """Gathers every process's predictions into one file, in the module's output format.

    Args:
        path: The file.
        probabilities: Also write a follower's probabilities at each decision, for ``vlnkit show``.
    """

    def __init__(self, path: PathLike, probabilities: bool = False) -> None:
        self.path, self.probabilities = path, probabilities
        self._predictions: list[Any] = []

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, VLNModule)
        if self.probabilities and pl_module.kind != "follower":
            raise InputError("Only a follower has probabilities to write. Leave that option out.")
        pl_module.records_decisions = self.probabilities
        self._predictions = []
        Path(self.path).parent.mkdir(parents=True, exist_ok=True)  # a bad place fails before the work

    def on_predict_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *args: Any) -> None:
        if trainer.received_sigterm:  # Lightning catches the signal, but its prediction loop never stops for it
            raise SystemExit(128 + signal.SIGTERM)
        self._predictions += outputs

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, VLNModule)
        assert pl_module.datamodule
        shares = [self._predictions] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.all_gather_object(shares, self._predictions)
        if trainer.is_global_zero:
            predictions = [prediction for share in shares for prediction in share]
            pl_module.write_predictions(self.path, predictions, pl_module.datamodule)
            say(f"Wrote {len(predictions):,} predictions to {self.path}.")
