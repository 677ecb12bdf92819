"""Add a recurrent memory: a GRU reads each panorama, and its state colours the map's "stop" token.

    cd examples && vlnkit fit --config r2r-captions --data.root DIR --model recurrent_memory.RecurrentAgent

Overriding a step hook makes every rollout run one step after another, so the state is always the right one.
"""

from typing import Any

import torch
from torch import Tensor, nn

from vlnkit import WPCLAgent
from vlnkit.agent import STOP, Context, Panoramas, Steps


class RecurrentAgent(WPCLAgent):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.cell = nn.GRUCell(self.hparams.hidden_size, self.hparams.hidden_size)
        self.gate = nn.Parameter(torch.zeros(()))  # closed at first, so that imported weights behave as before

    def update_map(self, context: Context, steps: Steps, panoramas: Panoramas, views: Tensor) -> Tensor:
        nodes = super().update_map(context, steps, panoramas, views)
        # Finished episodes drop out of `steps`, so the state keeps a row for each episode of the batch.
        episodes = torch.as_tensor(steps.episode, device=self.device)
        states = context.memory.get("states", nodes.new_zeros(len(context.batch), nodes.shape[2]))
        state = self.cell(nodes[range(len(steps)), steps.here], states[episodes]).to(states.dtype)
        context.memory["states"] = states.index_copy(0, episodes, state)

        nodes = nodes.clone()
        nodes[:, STOP] += self.gate * state
        return nodes
