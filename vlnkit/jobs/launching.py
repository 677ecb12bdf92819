"""Share the pieces of a resumable job among GPUs, or among processes on a CPU."""

import gc
from collections.abc import Callable, Collection, Generator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment

from vlnkit.errors import InputError
from vlnkit.jobs.journal import Journal
from vlnkit.utils.precision import default_device
from vlnkit.utils.progress import say, track

Results = Generator[tuple[str, object], None, None]  # each piece's key, and its result or the InputError that it met
Work = Callable[[torch.device, list[str]], Results]
FAULTS_SHOWN = 20


@dataclass(frozen=True)
class Devices:
    """How many GPUs, or processes on a CPU, share a job."""

    count: int
    accelerator: str

    @classmethod
    def choose(cls, count: int | None = None, accelerator: str | None = None) -> Self:
        """Fill in the defaults: all the GPUs, or else one CPU process."""
        accelerator = accelerator or default_device().type
        if count is not None and count < 1:
            raise InputError("--devices must be at least 1.")
        if accelerator == "cuda" and (count or 1) > torch.cuda.device_count():
            raise InputError(f"This machine has {torch.cuda.device_count()} GPUs. Change --devices or --accelerator.")
        return cls(count or (torch.cuda.device_count() if accelerator == "cuda" else 1), accelerator)

    def fill(self, journal: Journal, keys: Collection[str], work: Work, pieces: str, advice: str) -> None:
        """Compute the results that a journal lacks, and free the memory that this took.

        Args:
            journal: Where the results go.
            keys: Those of all pieces.
            work: Does one device's share of the keys. It must be picklable.
            pieces: What messages call the pieces, such as ``viewpoints``.
            advice: What to do when a device runs out of memory.

        Raises:
            InputError: After all the rest is done, if some pieces could not be.
        """
        pending = [key for key in keys if key not in journal]
        if len(pending) < len(keys):
            say(f"Resuming: {len(keys) - len(pending):,} of {len(keys):,} {pieces} are done.")
        journal.take_faults()
        count = max(1, min(self.count, len(pending)))
        # With its own environment Lightning starts the processes itself, also inside a SLURM job.
        Fabric(
            accelerator=self.accelerator,
            strategy="ddp_spawn" if count > 1 else "auto",
            devices=count,
            plugins=[LightningEnvironment()],
        ).launch(partial(_do_share, journal=journal, pending=pending, work=work, pieces=pieces, advice=advice))
        gc.collect()
        torch.cuda.empty_cache()
        faults, missing = journal.take_faults(), sum(key not in journal for key in keys)
        if faults or missing:
            raise InputError(
                f"{journal.out} is not written yet, and lacks {missing:,} of {len(keys):,} {pieces}:\n"
                + "".join(f"  {fault}\n" for fault in faults[:FAULTS_SHOWN])
                + ("  ... and the others named above.\n" if len(faults) > FAULTS_SHOWN else "")
                + f"Mend this and run the same command again. What is done is kept in {journal.folder}."
            )


def _do_share(fabric: Fabric, journal: Journal, pending: list[str], work: Work, pieces: str, advice: str) -> None:
    # The shares are fixed and equal, so no process waits for another, and the first one's time left is the job's.
    share = pending[fabric.global_rank :: fabric.world_size]
    title = pieces.capitalize() + (f" on device 1 of {fabric.world_size}" if fabric.world_size > 1 else "")
    try:
        with closing(work(fabric.device, share)) as results:
            for key, result in track(results, title, len(share), shown=fabric.is_global_zero):
                if isinstance(result, InputError):
                    say(f"Skipped: {result}")
                    journal.write_fault(key, str(result))
                else:
                    journal.write(key, result)
    except (InputError, torch.OutOfMemoryError) as error:
        # The speaker rewords running out of memory with advice on its training settings.
        exhausted = any(isinstance(one, torch.OutOfMemoryError) for one in (error, error.__cause__))
        fault = f"The device ran out of memory. {advice}" if exhausted else str(error)
        if fabric.world_size == 1:
            raise InputError(fault) from None
        journal.write_fault(f"device {fabric.global_rank}", fault)  # raised here, it would come with a traceback
