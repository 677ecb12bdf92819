"""Add a loss term: a progress monitor (Ma et al., 2019), which guesses how much of the path lies behind.

cd examples && vlnkit fit --config r2r-captions --data.root DIR --model extra_loss.ProgressAgent
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vlnkit import WPCLAgent
from vlnkit.agent import STOP, Rollout


class ProgressAgent(WPCLAgent):
    """Also learns to say how far along it is.

    Args:
        progress_weight: The weight of that loss, which is logged as ``train/progress``.
    """

    def __init__(self, progress_weight: float = 1.0, **settings: Any) -> None:
        super().__init__(**settings)
        self.progress_head = nn.Linear(self.hparams.hidden_size, 1)
        self.loss_weights["progress"] = progress_weight

    def rollout_losses(self, teacher: Rollout, sampled: Rollout) -> dict[str, Tensor]:
        steps = teacher.steps  # one row for each decision of each episode
        moves = np.array([max(1, len(item.path) - 1) for item in teacher.context.batch.items])
        progress = torch.tensor(steps.time / moves[steps.episode], dtype=torch.float32, device=self.device)
        guess = self.progress_head(teacher.scores.map_embeddings[:, STOP]).squeeze(1)
        return super().rollout_losses(teacher, sampled) | {"progress": nn.functional.mse_loss(guess.float(), progress)}
