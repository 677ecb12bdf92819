"""What each mode of a rollout may know, and what a rollout gives for reinforcement learning."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.agent.small import small_agent, small_data
from vlnkit import InputError, WPCLAgent
from vlnkit.agent import STOP, Ensemble
from vlnkit.agent.speed import packing
from vlnkit.metrics import score_trajectory
from vlnkit.world import Target


def with_other_goals(batch):
    """Make each episode's start its goal, where a walk that reads the goal would end at once."""
    items = [replace(item, path=(*item.path[:2], item.path[0])) for item in batch.items]
    items = [replace(item, target=item.target and Target(item.path[:1], "0")) for item in items]
    return replace(batch, episodes=[replace(each, item=item) for each, item in zip(batch.episodes, items, strict=True)])


def seeded(agent, batch, mode):
    torch.manual_seed(0)
    return agent.rollout(batch, mode)


@pytest.mark.parametrize("task", ["r2r", "reverie", "soon"])
@pytest.mark.parametrize("kind", ["evaluating", "training", "ensemble"])
def test_only_the_teacher_and_dagger_depend_on_the_goal(demo_root, task, kind):
    agent, batch = small_agent(demo_root, task, seed=2, step_limit=5), small_data(demo_root, task).batch("train")[::4]
    agent = Ensemble([agent]) if kind == "ensemble" else agent.train(kind == "training")
    for mode in ("greedy", "sample"):
        one, other = seeded(agent, batch, mode), seeded(agent, with_other_goals(batch), mode)
        assert len(one.steps) > len(batch)
        assert one.trajectories == other.trajectories
        torch.testing.assert_close(vars(one.scores), vars(other.scores), rtol=0, atol=0)
    assert len(seeded(agent, batch, "dagger").steps) > len(seeded(agent, with_other_goals(batch), "dagger").steps)


@torch.no_grad()
def test_a_test_split_is_sampled_but_has_no_expert_or_reward(demo_root):
    agent, batch = small_agent(demo_root, seed=1), small_data(demo_root).batch("test")
    sampled = seeded(agent, batch, "sample")
    assert max(len(walk.viewpoints) for walk in sampled.trajectories) > 2
    for mode in ("teacher", "dagger"):
        with pytest.raises(InputError, match="withheld"):
            agent.rollout(batch, mode)
    for answer in ("labels", "rewards"):
        with pytest.raises(InputError, match="withheld"):
            getattr(sampled, answer)


@torch.no_grad()
def test_dagger_never_passes_its_goal_and_a_sampled_walk_does(demo_root):
    agent, batch = small_agent(demo_root, seed=1), small_data(demo_root).batch("train")

    def passes(mode):
        rollout = seeded(agent, batch, mode)
        return ((rollout.labels == STOP) & (rollout.actions != STOP)).sum()

    assert passes("dagger") == 0 < passes("sample")


def test_a_hook_that_samples_in_the_mode_sample_also_does_in_dagger(demo_root):
    modes = set()

    class Tempered(WPCLAgent):
        def choose(self, context, steps, scores):
            modes.add(context.mode)
            return super().choose(context, steps, scores)

    batch = small_data(demo_root).batch("train")[:4]
    assert small_agent(demo_root, cls=Tempered).dagger_rollouts(batch, batch)[1].mode == "dagger"
    assert modes == {"sample"}


def test_actions_are_the_moves_made_and_their_log_probabilities_have_gradients(demo_root):
    agent, batch = small_agent(demo_root, seed=1), small_data(demo_root).batch("train")[::3]
    rollout = seeded(agent, batch, "sample")
    for episode in range(len(batch)):
        rows = rollout.steps.episode == episode
        assert rollout.actions[rows][:-1].tolist() == rollout.steps.here[rows][1:].tolist()
    expected = torch.distributions.Categorical(logits=rollout.scores.logits).log_prob(torch.tensor(rollout.actions))
    torch.testing.assert_close(rollout.log_probabilities, expected)
    rollout.log_probabilities.sum().backward()
    gradient = agent.text_encoder.words.weight.grad
    assert gradient.isfinite().all()
    assert gradient.any()


@pytest.mark.parametrize("mode", ["greedy", "sample", "teacher"])
@torch.no_grad()
def test_an_episodes_rewards_add_up_to_its_scores(demo_root, mode):
    batch = small_data(demo_root).batch("train")[::3]
    rollout = seeded(small_agent(demo_root, seed=1), batch, mode)
    progress, success = (rollout.returns(each)[: len(batch)] for each in rollout.rewards[:2])
    for row, (episode, house) in enumerate(zip(batch.episodes, batch.houses, strict=True)):
        scores, path = score_trajectory(rollout.trajectories[row], episode, house), episode.item.path
        at_first = house.distances[house.index(path[0]), house.index(path[-1])]
        assert progress[row] == pytest.approx(at_first - scores["ne"])
        assert success[row] == (scores["sr"] > 0)


def test_returns_discount_within_each_episode(demo_root):
    batch = small_data(demo_root).batch("train")[:4:3]
    rollout = small_agent(demo_root).rollout(batch, moves=[batch.items[0].path[1:3], batch.items[1].path[1:2]])
    assert rollout.steps.episode.tolist() == [0, 1, 0, 1, 0]
    assert rollout.returns(np.array([1, 10, 2, 20, 4]), 0.5).tolist() == [3, 20, 4, 20, 4]


@torch.no_grad()
def test_the_walk_back_to_the_likeliest_stop_can_be_turned_off(demo_root):
    batch = small_data(demo_root).batch("train")[::3]
    back, straight = (
        small_agent(demo_root, seed=1, step_limit=4, return_to_best_stop=returns).rollout(batch)
        for returns in (True, False)
    )
    assert back.trajectories != straight.trajectories
    for longer, walk in zip(back.trajectories, straight.explained_trajectories, strict=True):
        assert walk.viewpoints[-1] == walk.decisions[-1].viewpoint
        assert longer.viewpoints[: len(walk.viewpoints)] == walk.viewpoints


def test_logits_that_are_not_finite_give_no_trajectories(demo_root):
    agent = small_agent(demo_root)
    torch.nn.init.constant_(agent.policy.fusion[0].bias, torch.nan)
    with pytest.raises(InputError, match="not finite"):
        agent.predict_step(small_data(demo_root).batch("test"))


def test_moves_that_would_be_left_out_are_refused(demo_root):
    agent, batch = small_agent(demo_root, step_limit=2), small_data(demo_root).batch("train")[:1]
    with pytest.raises(InputError, match="from 2 to 3"):
        agent.rollout(batch, moves=[batch.items[0].path[1:3]])
    with pytest.raises(InputError, match="each of 1 episodes"):
        agent.rollout(batch, moves=[[], []])


def test_only_cuda_is_sent_temporary_tensors_without_waiting(monkeypatch):
    asked = []
    monkeypatch.setattr(torch.Tensor, "to", lambda _, device, non_blocking: asked.append((device.type, non_blocking)))
    packing.to_tensor(np.ones(2), torch.device("mps"))
    packing.stack_on([np.ones(2)], torch.device("mps"))
    packing.to_tensor(np.ones(2), torch.device("cuda"))
    assert asked == [("mps", False), ("mps", False), ("cuda", True)]
