"""Walks that are taken ahead of their training steps."""

from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from tests.agent.small import CAPTION_STYLE, assert_same_weights, quiet_trainer, small_agent, small_data
from vlnkit import InputError, WPCLAgent
from vlnkit.agent.ahead import WalksAhead, halves
from vlnkit.agent.walking import walk_then_score


class Certain(WPCLAgent):
    """Takes its likeliest choice, so that its walks do not depend on the batch."""

    walks_before_scoring = True

    def choose(self, context, steps, scores):
        return scores.logits.argmax(dim=1)

    def expert(self, context, steps):
        assert len(context.text.mask) == len(context.batch)
        return super().expert(context, steps)


def test_a_batch_knows_those_that_follow_it(demo_root):
    data = small_data(demo_root, mirror=True)
    for loader in (data.train_dataloader(), data.val_dataloader()[0]):
        first, *others = islice(loader, 3)
        assert others and list(islice(first.following(), len(others))) == others


@pytest.mark.parametrize("task", ["r2r", "reverie"])
def test_walks_taken_together_or_restored_are_those_of_each_batch_alone(demo_root, task):
    agent = small_agent(demo_root, task, Certain, seed=1, step_limit=5)
    loader = replace(small_data(demo_root, task, mirror=True).train_dataloader(), batch_size=4)
    first, *others = islice(loader, 3)
    ahead, restored = WalksAhead(), WalksAhead()
    ahead.take(agent, first, 3)
    restored.load_state_dict(ahead.state_dict())
    for batch in others:
        alone = agent.dagger_rollouts(*halves(batch))
        for source in (ahead, restored):
            walks = source.take(small_agent(demo_root, task, seed=2, step_limit=5), batch, 3)  # it is not asked
            for found, expected in zip(walk_then_score(agent, *halves(batch), walks), alone, strict=True):
                np.testing.assert_equal(vars(found.steps), vars(expected.steps))
                np.testing.assert_equal((found.labels, found.rewards), (expected.labels, expected.rewards))
                assert found.trajectories == expected.trajectories
                assert found.scores.logits.equal(expected.scores.logits)
    assert ahead.state_dict() == restored.state_dict() == []


@pytest.mark.parametrize(("accumulate", "step"), [(1, 2), (2, 3)])
def test_a_run_resumes_exactly_among_pending_walks(demo_root, tmp_path, accumulate, step):
    def fit(checkpoint=None):
        agent = small_agent(demo_root, sample_ahead=3, learning_rate=0.05, step_limit=5, **CAPTION_STYLE)
        saving = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)
        settings = {"max_steps": 4, "limit_val_batches": 0, "accumulate_grad_batches": accumulate}
        quiet_trainer(tmp_path, callbacks=[saving], **settings).fit(agent, small_data(demo_root), ckpt_path=checkpoint)
        return agent.state_dict()

    unbroken, stored = fit(), torch.load(tmp_path / f"step={step}.ckpt")
    assert_same_weights(fit(tmp_path / f"step={step}.ckpt"), unbroken)
    assert len(stored.pop("pending_walks")) == 1
    torch.save(stored, tmp_path / "without.ckpt")
    assert not fit(tmp_path / "without.ckpt")["contrast.weight"].equal(unbroken["contrast.weight"])


def test_a_subclass_that_needs_gradients_in_its_walk_is_not_walked_ahead(demo_root, tmp_path):
    class OwnChoice(WPCLAgent):
        def choose(self, context, steps, scores):
            assert scores.logits.requires_grad and len(context.batch) == 3
            return super().choose(context, steps, scores)

    agent = small_agent(demo_root, cls=OwnChoice, sample_ahead=4)
    quiet_trainer(tmp_path, max_steps=2, limit_val_batches=0).fit(agent, small_data(demo_root))
    assert "step by step" in agent.describe_rollouts()
    with pytest.raises(InputError, match="sample_ahead is 0"):
        small_agent(demo_root, sample_ahead=0)
