"""Make a resumed run follow the settings that it is given. Lightning would put the checkpoint's in their place."""

import os
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import BatchSizeFinder, EarlyStopping, LearningRateFinder, WeightAveraging
from lightning.pytorch.plugins.environments import SLURMEnvironment
from lightning.pytorch.trainer.states import TrainerFn
from torch.optim.lr_scheduler import LambdaLR

from vlnkit.data.base import VLNDataModule
from vlnkit.data.loaders import TrainingLoader
from vlnkit.errors import InputError, some
from vlnkit.training.checkpoints import STAMP
from vlnkit.training.cluster import REQUEUE_FILES, is_from_earlier_attempt, retire_requeue_files, slurm_attempt
from vlnkit.utils.progress import say

FINDERS = (BatchSizeFinder, LearningRateFinder)
START_AFRESH = "Resume with --ckpt_path alone, or take only its weights with --init_from."


class ResumeAsAsked(Callback):
    """Applies or refuses each setting of a resumed run, and keeps its place in the data. Every module brings it."""

    def __init__(self, data: VLNDataModule | None) -> None:
        seed = os.environ.get("PL_GLOBAL_SEED") if data is None or data.seed is None else data.seed
        self.seed = None if seed is None else int(seed)
        self._data_has_seed = data is not None and data.seed is not None
        self._checkpoint: dict[str, Any] | None = None
        self._place: dict[str, Any] | None = None
        self._loader: TrainingLoader | None = None

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if attempt := slurm_attempt():
            checkpoint.setdefault(STAMP, {})["slurm"] = attempt

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        _refuse_unasked(trainer, checkpoint)
        step = checkpoint["global_step"]
        if trainer.state.fn != TrainerFn.FITTING or not step:  # Lightning's finders go back to step 0
            return
        self._refuse_idle_settings(trainer, checkpoint)
        self._checkpoint = checkpoint
        if _copy_for_averaging(trainer, pl_module):  # which loads strictly, also what checkpoints leave out
            checkpoint["state_dict"] = (
                dict(pl_module.named_parameters(remove_duplicate=False)) | checkpoint["state_dict"]
            )
        for callback in trainer.early_stopping_callbacks:
            if isinstance(callback, EarlyStopping) and (state := checkpoint["callbacks"].get(callback.state_key)):
                state["patience"] = callback.patience

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        checkpoint, self._checkpoint = self._checkpoint, None
        if checkpoint is None:
            _copy_for_averaging(trainer, pl_module)
            return
        stored, given = checkpoint.get("hyper_parameters", {}), pl_module.hparams
        changes = {name: (old, given[name]) for name, old in stored.items() if given.get(name, old) != old}
        _apply_to_optimizers(trainer, checkpoint, changes)
        self._place = place = checkpoint["loops"]["fit_loop"]["state_dict"].get("combined_loader", [{}])[0]
        if self.seed is not None and place.get("seed", self.seed) != self.seed:
            changes["the seed"], place["seed"] = (place["seed"], self.seed), self.seed
        if changes and trainer.is_global_zero:
            told = ", ".join(f"{name} is {new} instead of {old}" for name, (old, new) in changes.items())
            say(f"From step {checkpoint['global_step']:,} on, {told}.")

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning starts the data anew if a schedule asked for its length, or if the run stopped at an epoch's end.
        self._carry_on(trainer.train_dataloader, self._place)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._loader is not None and trainer.train_dataloader is not self._loader:  # it has been reloaded
            self._carry_on(trainer.train_dataloader, self._loader.state_dict())

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if SLURMEnvironment.detect():  # or the Trainer would validate those weights instead of the final ones
            retire_requeue_files(Path(trainer.default_root_dir))

    def _refuse_idle_settings(self, trainer: Any, checkpoint: dict[str, Any]) -> None:
        if 0 <= trainer.max_steps < (step := checkpoint["global_step"]):
            raise InputError(f"The checkpoint is at step {step:,}, past max_steps={trainer.max_steps}. Raise that.")
        if finders := [type(callback).__name__ for callback in trainer.callbacks if isinstance(callback, FINDERS)]:
            raise InputError(f"{finders[0]} would take the run back to step 0. Resume without it.")
        recorded = str(checkpoint.get(STAMP, {}).get("options", {}).get("seed_everything"))
        if self._data_has_seed and recorded.isdigit() and os.environ.get("PL_GLOBAL_SEED", recorded) != recorded:
            raise InputError("The data's own seed decides the rest of this run. Change that, and not seed_everything.")

    def _carry_on(self, loader: Any, place: dict[str, Any] | None) -> None:
        if isinstance(loader, TrainingLoader):
            self._loader = loader
            if place:
                loader.load_state_dict(place)


def _refuse_unasked(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    """Refuse a checkpoint that Lightning chose by itself, unless a requeued job goes on with its own training."""
    path = Path(trainer.ckpt_path or "")
    as_lightning_names_it = str(Path(trainer.default_root_dir, path.name))  # the user may ask for it by a Path
    if not (SLURMEnvironment.detect() and path.match(REQUEUE_FILES) and trainer.ckpt_path == as_lightning_names_it):
        return
    if not (trainer.state.fn == TrainerFn.FITTING and is_from_earlier_attempt(checkpoint, path)):
        raise InputError(
            f"Lightning would load {path}, which a requeued SLURM job left. Rename it, or use another default_root_dir."
        )


def _copy_for_averaging(trainer: Any, module: LightningModule) -> bool:
    """Let any weight averaging copy the module again. Its first copy lacks what the module's own setup has built."""
    averagers = [callback for callback in trainer.callbacks if isinstance(callback, WeightAveraging)]
    for callback in averagers:
        callback.setup(trainer, module, "fit")
    return bool(averagers)


def _apply_to_optimizers(trainer: Trainer, checkpoint: dict[str, Any], changes: dict[str, Any]) -> None:
    """Write the new optimisers' rates and settings over those that Lightning is about to restore."""
    if "optimizer" in changes:
        raise InputError(
            "The checkpoint was trained with optimizer={}, not {}. ".format(*changes["optimizer"]) + START_AFRESH
        )
    states = checkpoint["optimizer_states"]
    groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
    stored = [group for state in states for group in state["param_groups"]]
    if [len(group["params"]) for group in groups] != [len(group["params"]) for group in stored]:
        raise InputError(f"The checkpoint's run trained other weights than this one would. {START_AFRESH}")
    schedulers = [config.scheduler for config in trainer.lr_scheduler_configs]
    if not all(isinstance(scheduler, LambdaLR) for scheduler in schedulers):
        if numbers := [name for name, (_, new) in changes.items() if isinstance(new, int | float | list)]:
            raise InputError(f"Under this scheduler, {some(numbers)} cannot change in mid-run. {START_AFRESH}")
        return
    if not (schedulers or changes):  # the module may have set its rates by hand
        return
    for scheduler, state in zip(schedulers, checkpoint["lr_schedulers"], strict=False):
        assert isinstance(scheduler, LambdaLR)
        state["base_lrs"] = scheduler.base_lrs
        for group, share in zip(scheduler.optimizer.param_groups, scheduler.lr_lambdas, strict=True):
            group["lr"] = group["initial_lr"] * share(state["last_epoch"])
    for group, old in zip(groups, stored, strict=True):
        old |= {name: value for name, value in group.items() if name != "params"}
