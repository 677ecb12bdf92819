"""The learning-rate schedule and the gradient clipping of both models."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor


def rate_share(step: int, rise: float = 1.0, fall_from: int = 0, end: float = math.inf) -> float:
    """Give the share of the peak learning rate at a step, which is counted from 0.

    Args:
        step: The optimiser step.
        rise: The share rises linearly, and reaches 1 in this many steps.
        fall_from: The step at which it starts to fall linearly.
        end: The step at which it reaches 0. Without an end it does not fall.
    """
    rising = (step + 1) / max(1.0, rise)
    falling = 1.0 if end == math.inf else max(0, end - step) / max(1, end - fall_from)
    return min(1.0, rising) * min(1.0, falling)


def clip_gradients(sets: Iterable[list[Tensor]], limit: float, by_value: bool) -> None:
    """Bound each gradient's values, or the norm of each set of weights' gradients."""
    clip = torch.nn.utils.clip_grad_value_ if by_value else torch.nn.utils.clip_grad_norm_
    for weights in sets:
        if any(weight.grad is not None for weight in weights):
            clip(weights, limit)
