"""Share a resumable job among GPUs, or among processes on a CPU."""

from collections.abc import Callable
from functools import partial

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment

from vlnkit.errors import InputError
from vlnkit.utils.precision import default_device


def choose_devices(devices: int | None = None, accelerator: str | None = None) -> tuple[int, str]:
    """Give the number and the kind of devices. By default they are all the GPUs, or else one CPU process."""
    accelerator = accelerator or default_device().type
    if devices is not None and devices < 1:
        raise InputError("--devices must be at least 1.")
    if accelerator == "cuda" and (devices or 1) > torch.cuda.device_count():
        raise InputError(f"This machine has {torch.cuda.device_count()} GPUs. Change --devices or --accelerator.")
    return devices or (torch.cuda.device_count() if accelerator == "cuda" else 1), accelerator


def run_on_devices(
    work: Callable[[Fabric], None], devices: int, accelerator: str, keep_fault: Callable[[str, str], None], advice: str
) -> None:
    """Call ``work`` once on each device.

    Args:
        work: Does the share of the device that it is given. It must be picklable.
        devices: How many.
        accelerator: ``cpu`` or ``cuda``.
        keep_fault: Takes the name and the ``InputError`` message of one of several devices. A lone device raises it.
        advice: What to do when a device runs out of memory.
    """
    strategy = "ddp_spawn" if devices > 1 else "auto"
    # With its own environment Lightning starts the processes itself, also inside a SLURM job.
    fabric = Fabric(accelerator=accelerator, strategy=strategy, devices=devices, plugins=[LightningEnvironment()])
    fabric.launch(partial(_guarded, work=work, keep_fault=keep_fault, advice=advice))


def _guarded(
    fabric: Fabric, work: Callable[[Fabric], None], keep_fault: Callable[[str, str], None], advice: str
) -> None:
    try:
        work(fabric)
    except (InputError, torch.OutOfMemoryError) as error:
        # The speaker rewords running out of memory with advice on its training settings.
        exhausted = any(isinstance(one, torch.OutOfMemoryError) for one in (error, error.__cause__))
        fault = f"The device ran out of memory. {advice}" if exhausted else str(error)
        if fabric.world_size == 1:
            raise InputError(fault) from None
        keep_fault(f"device {fabric.global_rank}", fault)  # raised here, it would come with a traceback
