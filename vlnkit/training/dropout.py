"""Dropout that is quick on a CPU too."""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """Dropout that, on a CPU, cuts each 64 random bits into four draws. Torch's own draws are slow there."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and 0 < self.p < 1 and values.is_cpu) or torch.compiler.is_compiling():
            return super().forward(values)
        bits = torch.empty(-(-values.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: values.numel()].view(values.shape)
        # Clamping the draws to 0 or 1 is vectorised, and comparing them is not.
        threshold = min(round(self.p * 2**16) - 2**15, 2**15 - 2)
        kept = draws.clamp_(threshold, threshold + 1).sub_(threshold).to(values.dtype)
        return values * kept.mul_(1 / (1 - self.p))
