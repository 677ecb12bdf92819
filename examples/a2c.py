"""Fine-tune with reinforcement learning: advantage actor-critic (A2C) on sampled walks, mixed with imitation.

cd examples && vlnkit fit --config r2r-captions --data.root DIR --model a2c.A2CAgent --init_from best.ckpt \
    --model.learning_rate 1e-4 --trainer.default_root_dir runs/a2c
"""

from typing import Any

import torch
from torch import Tensor, nn

from vlnkit import WPCLAgent
from vlnkit.agent import STOP
from vlnkit.data import Batch


class A2CAgent(WPCLAgent):
    """Learns from the oracle's rewards on half of each batch, and from the teacher, by ``gamma``, on the other."""

    def __init__(self, discount: float = 0.9, gamma: float = 0.2, alpha: float = 0.0, **settings: Any) -> None:
        super().__init__(gamma=gamma, alpha=alpha, **settings)
        self.critic = nn.Linear(self.hparams.hidden_size, 1)
        self.loss_weights["critic"] = 0.5

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        taught, sampled = batch[::2], batch[1::2] or batch
        walk = self.rollout(sampled, "sample")  # never reads the goal, so the agent must stop by itself
        rewards = walk.rewards.progress / 5 + walk.rewards.success + walk.rewards.ndtw  # one for each decision
        returns = torch.tensor(walk.returns(rewards, self.hparams.discount), dtype=torch.float32, device=self.device)
        advantages = returns - self.critic(walk.scores.map_embeddings[:, STOP]).squeeze(1)
        self.log("train/reward", float(rewards.sum()) / len(sampled), batch_size=len(sampled))
        return {
            "actor": -(advantages.detach() * walk.log_probabilities).sum() / len(sampled),
            "critic": advantages.square().mean(),
            "sap": self.action_loss(self.rollout(taught, "teacher")),
        }
