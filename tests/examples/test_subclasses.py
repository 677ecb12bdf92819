"""The subclassing examples, and the promise that shortcuts never apply to them silently."""

import numpy as np
import pytest
import torch

from examples.custom_text_encoder import LSTMAgent
from examples.extra_loss import ProgressAgent
from examples.recurrent_memory import RecurrentAgent
from tests.agent.small import assert_same_weights, quiet_trainer, small_agent, small_data
from vlnkit import WPCLAgent
from vlnkit.agent import STOP


@pytest.mark.parametrize(
    ("cls", "new"),
    [(LSTMAgent, "text_encoder.lstm.weight_ih_l0"), (ProgressAgent, "progress_head.bias"), (RecurrentAgent, "gate")],
)
def test_an_example_starts_from_stock_weights_trains_and_reloads(demo_root, tmp_path, cls, new):
    small_agent(demo_root, seed=1).save(tmp_path / "stock.ckpt")
    agent = small_agent(demo_root, cls=cls, learning_rate=0.01)
    agent.load_weights(tmp_path / "stock.ckpt")
    before = agent.state_dict()[new].clone()
    trainer = quiet_trainer(tmp_path, max_steps=2, limit_val_batches=1)
    trainer.fit(agent, small_data(demo_root))
    assert not agent.state_dict()[new].equal(before)
    assert ("train/progress" in trainer.callback_metrics) == (cls is ProgressAgent)
    trainer.save_checkpoint(tmp_path / "new.ckpt")
    assert_same_weights(cls.load_from_checkpoint(tmp_path / "new.ckpt").state_dict(), agent.state_dict())


class ReadingAgent(WPCLAgent):
    """Its panoramas read the text, so equal poses do not give equal tokens."""

    def encode_views(self, context, steps, panoramas):
        return super().encode_views(context, steps, panoramas) * context.text.states[steps.episode, 2:3]


@pytest.mark.parametrize("cls", [RecurrentAgent, ReadingAgent])
@torch.no_grad()
def test_shortcuts_would_be_wrong_for_an_override_and_are_not_taken(demo_root, cls):
    agent, batch = small_agent(demo_root, cls=cls), small_data(demo_root).batch("train")[:6]

    def stop_logits(rollout):
        return rollout.scores.logits[np.argsort(rollout.steps.episode, kind="stable"), STOP]

    def walked_alone(row):  # the moves come from `choose`, so nothing can know them ahead
        agent.choose = lambda context, steps, _: torch.as_tensor(agent.expert(context, steps))
        return agent.rollout(batch[row : row + 1], "sample")

    expected = torch.cat([stop_logits(walked_alone(row)) for row in range(len(batch))])
    torch.testing.assert_close(stop_logits(agent.rollout(batch, "teacher")), expected, atol=1e-4, rtol=0)
    forced = small_agent(demo_root, cls=type("Forced", (cls,), {"independent_steps": True}))
    assert not torch.allclose(stop_logits(forced.rollout(batch, "teacher")), expected, atol=1e-4, rtol=0)
