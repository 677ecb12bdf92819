"""Choose the number type and the kernels that are fastest on this machine."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

PRECISIONS = {torch.bfloat16: "bf16-mixed", torch.float16: "16-mixed", torch.float32: "32-true"}


def default_device() -> torch.device:
    """Give the GPU if there is one."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fastest_dtype(device: torch.device) -> torch.dtype:
    """Give bf16 where it is native, fp16 on older GPUs, and otherwise fp32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() else torch.float32


def fastest_autocast(device: torch.device, enabled: bool = True) -> torch.autocast:
    """Give a block that computes in ``fastest_dtype``."""
    dtype = fastest_dtype(device)
    return torch.autocast(device.type, dtype, enabled and dtype != torch.float32)


def rounded_count(rows: int) -> int:
    """Give up to an eighth more. cuBLAS, and a CPU in bf16, prepare a kernel for each new size of product."""
    unit = max(16, 1 << rows.bit_length() >> 4)
    return (rows // unit + 1) * unit


@contextmanager
def steady_attention() -> Iterator[None]:
    """Keep attention away from cuDNN, which builds a plan for each new shape, and our shapes change at every step."""
    allowed = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(allowed)


@contextmanager
def reused_casts() -> Iterator[None]:
    """Let autocast convert each weight once in this block. Lightning has it convert them at every use."""
    enabled, gradients = torch.is_autocast_cache_enabled(), torch.is_grad_enabled()
    torch.set_autocast_cache_enabled(True)
    try:
        with torch.inference_mode(False), torch.set_grad_enabled(gradients):  # inference mode bypasses the cache
            yield
    finally:
        torch.set_autocast_cache_enabled(enabled)
        torch.clear_autocast_cache()  # a copy made without gradient must not serve a later pass that needs one
