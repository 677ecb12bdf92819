"""Runs of several processes, and runs that SLURM starts and requeues."""

import itertools
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from lightning import Trainer

from vlnkit.errors import InputError
from vlnkit.training.checkpoints import STAMP, read_weights

T = TypeVar("T")

# Lightning writes these before a requeue. Under SLURM it loads the newest in its folder if no checkpoint is named.
REQUEUE_FILES = "hpc_ckpt_*.ckpt"


def on_first_process(trainer: Trainer, work: Callable[[], T]) -> T:
    """Do something once, and give every process its result or its refusal."""
    outcome: Any = None
    if trainer.is_global_zero:
        try:
            outcome = work()
        except (InputError, OSError) as error:
            outcome = error
    outcome = trainer.strategy.broadcast(outcome)
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


def slurm_attempt() -> dict[str, Any]:
    """Say which SLURM job this is, if any, and how often it has been requeued."""
    job = os.environ.get("SLURM_JOB_ID")
    return {"job": job, "restarts": int(os.environ.get("SLURM_RESTART_COUNT", 0))} if job else {}


def is_alone_among_tasks() -> bool:
    """Tell whether this is the one process of a batch script that reserved several tasks, and used no ``srun``."""
    started = "SLURM_STEP_ID" in os.environ or os.environ.get("SLURM_PROCID", "0") != "0"
    return int(os.environ.get("SLURM_NTASKS", 1)) > 1 and "SLURM_NTASKS_PER_NODE" not in os.environ and not started


def is_from_earlier_attempt(checkpoint: dict[str, Any], path: Path) -> bool:
    """Tell whether this SLURM job wrote a checkpoint before it was requeued."""
    now, then = slurm_attempt(), checkpoint.get(STAMP, {}).get("slurm")
    if not now.get("restarts"):
        return False
    return then["job"] == now["job"] and then["restarts"] < now["restarts"] if then else path.match(REQUEUE_FILES)


def requeued_checkpoint(folder: Path) -> Path | None:
    """Give the latest checkpoint that this SLURM job wrote to a folder before it was requeued."""
    if not slurm_attempt().get("restarts"):
        return None
    # On a tie last.ckpt wins: Lightning writes its own in the middle of a step.
    found = {path: read_weights(path) for path in [*folder.glob("last.ckpt"), *folder.glob(REQUEUE_FILES)]}
    steps = {path: each["global_step"] for path, each in found.items() if is_from_earlier_attempt(each, path)}
    return max(steps, key=steps.__getitem__, default=None)


def retire_requeue_files(folder: Path) -> None:
    """Rename Lightning's checkpoints to ``requeued-<n>.ckpt``, which it does not load unasked."""
    for path in sorted(folder.glob(REQUEUE_FILES)):
        names = (folder / f"requeued-{number}.ckpt" for number in itertools.count(1))
        with suppress(FileNotFoundError):  # another process of the job was quicker
            path.rename(next(name for name in names if not name.exists()))
