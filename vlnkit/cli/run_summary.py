"""What ``vlnkit fit`` says when it ends."""

import shlex

from lightning import Trainer
from lightning.pytorch.callbacks import Timer

from vlnkit.data.base import VLNDataModule
from vlnkit.training.callbacks import KeepCheckpoints
from vlnkit.training.run_folder import RunFolder


def summarise_run(trainer: Trainer, data: VLNDataModule) -> str:
    """Say where the best checkpoint is, what it scored, and which command comes next."""
    if not any(isinstance(callback, KeepCheckpoints) for callback in trainer.checkpoint_callbacks):
        return "Training has ended. Checkpointing is off, so nothing was saved."
    folder = RunFolder(trainer.default_root_dir)
    best, last = folder.read("best"), folder.read("last")
    if last is None or (trainer.global_step == 0 and trainer.world_size == 1):  # spawned processes count alone
        return "Nothing was trained, so nothing was saved."
    best_file, last_file = (shlex.quote(str(folder.file(name))) for name in ("best", "last"))
    lines = [f"Training has ended. The last checkpoint is {folder.file('last')}, at step {last.step:,}."]
    if best and best.score is not None:
        name = best.criterion["monitor"] if best.criterion else "the score"
        lines.append(f"The best is {folder.file('best')}, with {name} {best.score:.4g} at step {best.step:,}.")
    timers = [callback for callback in trainer.callbacks if isinstance(callback, Timer)]  # type: ignore[attr-defined]
    if any((left := timer.time_remaining()) is not None and left <= 0 for timer in timers):
        lines.append("Its time is up, and a resumed run counts the time so far. To go on:")
        lines.append(f"  vlnkit fit --ckpt_path {last_file} --trainer.max_time LONGER")
    elif best:
        splits = {part.validation_splits()[-1] for part in data.parts if part.validation_splits()}
        split = f" --split {shlex.quote(splits.pop())}" if len(splits) == 1 else ""
        out = shlex.quote(str(folder.path / "predictions.json"))
        lines += ["Next:", f"  vlnkit predict --ckpt_path {best_file}{split} --out {out}"]
    else:
        lines += ["Nothing was validated, so there is no best one. Next:", f"  vlnkit validate --ckpt_path {last_file}"]
    return "\n".join(lines)
