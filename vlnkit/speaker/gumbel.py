"""Sampling that passes gradients: the straight-through Gumbel-softmax (Jang et al., 2017)."""

import torch
from torch import Tensor


def gumbel_noise(shape: tuple[int, ...], device: torch.device | None = None) -> Tensor:
    """Draw standard Gumbel noise in fp32. The largest of logits plus this noise is a sample from their softmax."""
    uniform = torch.rand(shape, dtype=torch.float32, device=device)
    return uniform.clamp_(min=torch.finfo(torch.float32).tiny).log_().neg_().log_().neg_()


def straight_through(logits: Tensor, noise: Tensor, tokens: Tensor, temperature: float) -> Tensor:
    """Give one-hot rows for ``tokens`` whose gradient is that of ``softmax((logits + noise) / temperature)``.

    Args:
        logits: ``[..., vocabulary]``.
        noise: The noise with which ``tokens`` were sampled, ``[..., vocabulary]``.
        tokens: ``[...]``. They are not chosen again here, since rounding could then choose others.
        temperature: Lower is nearer to the one-hot rows, with noisier gradients.
    """
    soft = (logits.float() + noise).div_(temperature).softmax(dim=-1)
    return (soft - soft.detach()).scatter_add_(-1, tokens[..., None], torch.ones_like(soft[..., :1]))
