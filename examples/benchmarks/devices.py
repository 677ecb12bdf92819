"""What a device can do, and what a job took of it."""

import logging
import platform
import resource
import sys
import time
import warnings
from typing import Any

import torch
from lightning import Trainer


def settled_clock() -> float:
    """Give the time once the GPU has finished what it was given."""
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def device_name(device: torch.device) -> str:
    """Name the GPU, or the CPU with its threads."""
    on_cpu = f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
    return f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else on_cpu}, torch {torch.__version__}"


def matrix_rate(device: torch.device, dtype: torch.dtype) -> float:
    """Give the FLOP/s of the best of a few large matrix products."""
    size, seconds = 8192 if device.type == "cuda" else 1536, []
    matrix = torch.randn(size, size, device=device).to(dtype)
    for _ in range(5):
        start = settled_clock()
        matrix @ matrix
        seconds.append(settled_clock() - start)
    return 2 * size**3 / min(seconds)


def peak_memory(device: torch.device) -> int:
    """Give the most bytes reserved on the GPU, or resident in this process."""
    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def quiet_trainer(**settings: Any) -> Trainer:
    """Make a Trainer for one device that prints and writes nothing."""
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    return Trainer(devices=1, num_sanity_val_steps=0, **quiet | settings)
