"""Keep what a run produces: checkpoints, options and predictions."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch
import yaml
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.trainer.states import TrainerFn

from vlnkit.data.base import VLNDataModule
from vlnkit.errors import InputError
from vlnkit.training.checkpoints import STAMP
from vlnkit.training.cluster import on_first_process
from vlnkit.training.module import VLNModule
from vlnkit.training.resuming import FINDERS
from vlnkit.training.run_folder import STATE_KEY, RunFolder
from vlnkit.training.stopping import SavesLast
from vlnkit.utils.class_paths import own_name
from vlnkit.utils.outputs import check_output, remember_output
from vlnkit.utils.progress import say
from vlnkit.utils.reading import PathLike
from vlnkit.utils.writing import write_text


class KeepCheckpoints(SavesLast, Checkpoint):
    """Writes ``best.ckpt`` and ``last.ckpt`` under the Trainer's ``default_root_dir``, which no other run may share.

    A module that trains in stages also gets ``best-<stage>.ckpt``. Checkpoints that the run would otherwise lose move
    to ``previous-<n>/``: an earlier run's, a later ``last.ckpt``, and a best one that was scored in another way.

    Args:
        monitor: The logged score that picks the best. By default the module's own choice.
        every_n_steps: Also write ``last.ckpt`` this often between validations.
        mode: Whether its ``max`` or its ``min`` is best. By default ``max``, except for a task's errors and lengths.
        overwrite: Delete an earlier run's checkpoints instead of moving them.
    """

    def __init__(
        self,
        monitor: str | None = None,
        every_n_steps: int = 1000,
        mode: Literal["max", "min"] | None = None,
        overwrite: bool = False,
    ) -> None:
        if every_n_steps < 1 or mode not in ("max", "min", None):
            raise InputError("KeepCheckpoints needs every_n_steps to be at least 1, and mode to be max or min.")
        self.monitor, self.every_n_steps, self.mode, self.overwrite = monitor, every_n_steps, mode, overwrite
        self.best: dict[str, float] = {}
        self.best_model_path = ""  # where Lightning looks for ckpt_path="best"
        self._criterion: dict[str, Any] | None = None
        self._logs: list[str] = []
        self._saved_step = -1
        self._claim = ExitStack()

    @property
    def state_key(self) -> str:
        return STATE_KEY

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit" and _writes(trainer):
            folder = RunFolder(trainer.default_root_dir)
            on_first_process(trainer, lambda: self._claim.enter_context(folder.claim()))

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._claim.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._claim.close()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.best, self._criterion, self._saved_step = {}, None, -1
        if _writes(trainer):
            on_first_process(trainer, partial(self._make_room, trainer))

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any) -> None:
        assert isinstance(pl_module, VLNModule)
        if pl_module.just_stepped and trainer.global_step % self.every_n_steps == 0:
            self.save_last(trainer)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, VLNModule)
        if trainer.state.fn != TrainerFn.FITTING or trainer.sanity_checking:
            return
        monitor = self.monitor or pl_module.monitored
        if monitor not in trainer.callback_metrics:
            self.save_last(trainer)
            raise InputError(f"{monitor} is not logged. Monitor one of {', '.join(trainer.callback_metrics)}.")
        if _writes(trainer):
            self._criterion = self._criterion or self._describe_criterion(monitor, pl_module)
            score = float(trainer.callback_metrics[monitor])
            for name in ["best", *([f"best-{pl_module.finished_stage}"] if pl_module.finished_stage else [])]:
                if on_first_process(trainer, partial(self._improves, pl_module, name, score)):
                    self._save(trainer, name)
            self.best_model_path = str(RunFolder(trainer.default_root_dir).file("best"))
        if pl_module.just_stepped:  # gradients that are half accumulated cannot be resumed
            self.save_last(trainer)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._saved_step != trainer.global_step:
            self.save_last(trainer)

    def save_last(self, trainer: Trainer) -> Path:
        self._saved_step = trainer.global_step
        return self._save(trainer, "last")

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "criterion": self._criterion, "logs": self._logs}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        # The score to beat comes from best.ckpt itself, which may be newer than the checkpoint that is resumed.
        self._logs = list(state_dict.get("logs", ()))

    def _save(self, trainer: Trainer, name: str) -> Path:
        path = RunFolder(trainer.default_root_dir).file(name)
        if _writes(trainer):
            trainer.save_checkpoint(path, weights_only=False)
        return path

    def _make_room(self, trainer: Trainer) -> None:
        folder = RunFolder(trainer.default_root_dir)
        folder.clear_leftovers()
        own_logs = [name for each in trainer.loggers if each.log_dir and (name := folder.log_name(each.log_dir))]
        source = trainer.ckpt_path if trainer.global_step else None
        if source and Path(source).parent.resolve() == folder.path.resolve():
            self._logs = list(dict.fromkeys((self._logs or folder.usual_logs()) + own_logs))
            if (last := folder.read("last")) and last.step > trainer.global_step:
                folder.set_aside([folder.file("last")], f"it is from the later step {last.step:,}", self._logs)
            return
        self._logs = own_logs
        if self.overwrite:
            for path in folder.checkpoints():
                path.unlink()
        elif earlier := folder.checkpoints():
            folder.set_aside(earlier, "another run left them here", self._logs)

    def _describe_criterion(self, monitor: str, module: VLNModule) -> dict[str, Any]:
        """Say what must be the same for two scores to be compared."""
        names, data = [self.monitor] if self.monitor else module.selected, module.datamodule
        splits = [split for split in module.split_tasks if any(name.startswith(f"{split}/") for name in names)]
        batches = [data.batch(split, per_item=True) for split in data.validation_splits()] if data else []
        routes = [(item.id, item.scan, item.path) for each in batches if each.split in splits for item in each.items]
        return {
            "monitor": monitor,
            "mode": self.mode or ("min" if module.is_lower_better(names[0]) else "max"),
            "scores": sorted(names),
            "episodes": {split: module.latest_scores[split].get("episodes") for split in splits},
            "routes": zlib.crc32(repr(sorted(routes)).encode()),
            "settings": {name: module.hparams.get(name) for name in module.score_settings},
        }

    def _improves(self, module: VLNModule, name: str, score: float) -> bool:
        assert self._criterion
        sign = 1 if self._criterion["mode"] == "max" else -1
        if name not in self.best:
            found = self._score_to_beat(module, name)
            self.best[name] = -sign * math.inf if found is None else found
        if improves := sign * score > sign * self.best[name]:
            self.best[name] = score
        return improves

    def _score_to_beat(self, module: VLNModule, name: str) -> float | None:
        """Give the score of the folder's checkpoint, or move it aside if the run's scores cannot be set against it."""
        folder, data = RunFolder(module.trainer.default_root_dir), module.datamodule
        if (kept := folder.read(name)) and kept.score is not None:
            same_option = data is not None and kept.val_splits == data.hparams.get("val_splits")
            if kept.criterion == self._criterion if kept.criterion else same_option:
                return kept.score
        if folder.file(name).exists():
            folder.set_aside([folder.file(name)], "it was chosen on other episodes, or by another score", self._logs)
        return None


def _writes(trainer: Trainer) -> bool:
    return not getattr(trainer, "fast_dev_run", False)


class KeepOptions(Callback):
    """Writes a run's options to ``config.yaml``, and into its checkpoints so that ``--ckpt_path`` alone resumes."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = _with_public_names(options)
        if listed := self.options["trainer"].get("callbacks"):  # what a finder finds is recorded in its place
            finders = tuple(f".{finder.__name__}" for finder in FINDERS)
            listed = listed if isinstance(listed, list) else [listed]
            self.options["trainer"]["callbacks"] = [each for each in listed if not each["class_path"].endswith(finders)]
        self._chosen: dict[str, Any] = {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, VLNModule)
        assert pl_module.datamodule
        for section, given in (("model", pl_module.hparams), ("data", pl_module.datamodule.hparams)):
            asked = self.options[section].get("init_args", {})  # Lightning's finders change a rate or a batch size
            asked |= {name: given[name] for name in asked if name in given and isinstance(asked[name], int | float)}
        device = trainer.strategy.root_device
        self._chosen = {"accelerator": device.type, "devices": trainer.num_devices, "precision": trainer.precision}
        if trainer.logger and _writes(trainer) and (folder := trainer.log_dir) and trainer.is_global_zero:
            ran = deepcopy(self.options)
            ran["trainer"] |= self._chosen
            write_text(Path(folder, "config.yaml"), yaml.safe_dump(ran, sort_keys=False))

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        # What was left to the machine stays open among the options, so that another machine can resume.
        kept = {key: self.options[key] for key in ("seed_everything", "trainer", "data")}
        checkpoint.setdefault(STAMP, {}).update(options=kept, ran_on=self._chosen)


def _with_public_names(options: Any) -> Any:
    if isinstance(options, list):
        return [_with_public_names(each) for each in options]
    if not isinstance(options, dict):
        return options
    named = {"class_path": own_name(name) or name} if (name := options.get("class_path")) else {}
    return {key: _with_public_names(value) for key, value in options.items()} | named


class WritePredictions(Callback):
    """Gathers every process's predictions into one file for each task, in the module's output format.

    Args:
        path: The file. With several tasks, each one's name is added to it.
        probabilities: Also write a follower's probabilities at each decision, for ``vlnkit show``.
        overwrite: Replace a file that is not an earlier prediction written here.
    """

    def __init__(self, path: PathLike, probabilities: bool = False, overwrite: bool = False) -> None:
        self.path, self.probabilities, self.overwrite = Path(path).expanduser(), probabilities, overwrite
        self._predictions: dict[int, list[Any]] = defaultdict(list)

    def check_files(self, data: VLNDataModule, inputs: Iterable[PathLike | None]) -> None:
        """Refuse, before the work, to replace a file that the user would miss. ``inputs`` are those beside the data."""
        read = [*inputs, *data.input_files("predict")]
        for _, path in data.prediction_files(self.path):
            if path.is_dir():
                raise InputError(f"{path} is a folder. Name the file to write.")
            check_output(path, self.overwrite, inputs=read, command="predict")
            path.parent.mkdir(parents=True, exist_ok=True)  # a bad place fails now

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, VLNModule)
        if self.probabilities and pl_module.kind != "follower":
            raise InputError("Only a follower has probabilities to write. Leave that option out.")
        if not (data := pl_module.datamodule):
            raise InputError("WritePredictions needs a vlnkit DataModule, which knows the format of the file.")
        on_first_process(trainer, partial(self.check_files, data, [trainer.ckpt_path]))
        pl_module.records_decisions = self.probabilities
        self._predictions.clear()

    def on_predict_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self._predictions[dataloader_idx] += outputs

    def on_predict_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert isinstance(pl_module, VLNModule)
        assert pl_module.datamodule
        shares = [self._predictions] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.all_gather_object(shares, self._predictions)
        if not trainer.is_global_zero:
            return
        for number, (part, path) in enumerate(pl_module.datamodule.prediction_files(self.path)):
            predictions = [prediction for share in shares for prediction in share[number]]
            pl_module.write_predictions(path, predictions, part)
            remember_output(path, "predict")
            say(f"Wrote {len(predictions):,} predictions to {path}.")
