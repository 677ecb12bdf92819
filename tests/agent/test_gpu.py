"""The follower on a GPU, against itself on the CPU."""

import warnings
from copy import deepcopy

import pytest
import torch

from tests.agent.small import CAPTION_STYLE, assert_backward_repeats_dropout, assert_trains, small_agent, small_data
from vlnkit.agent.speed import cuda_graphs as graphs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def assert_walks_as_on_the_cpu(agent, batch):
    with torch.no_grad():
        expected = deepcopy(agent).cpu().rollout(batch)
    with torch.inference_mode():
        found = agent.rollout(batch)
    assert found.trajectories == expected.trajectories
    torch.testing.assert_close(vars(found.scores), vars(expected.scores), check_device=False, rtol=0, atol=1e-3)


@pytest.mark.parametrize(("task", "style"), [("r2r", CAPTION_STYLE), ("reverie", {}), ("soon", {})])
def test_graphs_follow_changed_and_moved_weights(demo_root, task, style):
    agent, batch = small_agent(demo_root, task, seed=1, **style).cuda(), small_data(demo_root, task).batch("train")[:9]
    assert_walks_as_on_the_cpu(agent, batch)
    assert graphs._recorded[agent.policy][False]._graphs
    agent.load_state_dict(small_agent(demo_root, task, seed=2, **style).state_dict())
    assert_walks_as_on_the_cpu(agent, batch)
    agent.load_state_dict(small_agent(demo_root, task, seed=3, **style).cuda().state_dict(), assign=True)
    assert_walks_as_on_the_cpu(agent, batch)


@torch.no_grad()
def test_dropout_in_graphs_follows_the_seed_alone(demo_root):
    agent = small_agent(demo_root, feature_dropout=0.0, step_limit=1).cuda().train()
    agent.text_encoder.eval()
    agent.view_encoder.eval()
    batch, logits = small_data(demo_root).batch("train")[:4], []
    for seed in (0, 0, 1):  # the first run also records
        torch.manual_seed(seed)
        logits.append(agent.rollout(batch).scores.logits)
    torch.testing.assert_close(logits[0], logits[1])
    assert not torch.allclose(logits[0], logits[2], atol=1e-3)


def test_a_replayed_backward_pass_has_the_same_dropout(demo_root):
    assert_backward_repeats_dropout(small_agent(demo_root).cuda(), small_data(demo_root).batch("train")[:3])


def test_a_training_step_waits_for_the_gpu_only_to_choose(demo_root):
    agent, batch = small_agent(demo_root, "reverie").cuda().train(), small_data(demo_root, "reverie").batch("train")
    torch.manual_seed(0)
    sum(agent.losses(batch[:8]).values()).backward()  # records the graphs
    torch.manual_seed(0)
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            teacher, sampled = agent.dagger_rollouts(batch[:4], batch[4:8])
            sum(agent.rollout_losses(teacher, sampled).values()).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    moves = sampled.steps.time.max()
    assert sum("synchronizing" in str(warning.message) for warning in caught) in (moves, moves + 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_losses_and_gradients_are_near_the_cpus(demo_root, dtype):
    batch, results = small_data(demo_root, "reverie").batch("train")[::3], []
    for device in ("cpu", "cuda"):
        agent = small_agent(demo_root, "reverie").to(device)
        with torch.autocast("cuda", dtype, enabled=dtype != torch.float32):
            teacher, _ = agent.dagger_rollouts(batch, batch)
            terms = agent.rollout_losses(teacher, teacher)
        sum(terms.values()).backward()
        results.append((terms, torch.cat([weight.grad.cpu().flatten() for weight in agent.parameters()])))
    (expected, gradient), (terms, found) = results
    tolerance = {torch.float32: 1e-3, torch.float16: 0.05, torch.bfloat16: 0.15}[dtype]
    torch.testing.assert_close(terms, expected, check_device=False, rtol=tolerance / 5, atol=0)
    assert (found - gradient).norm() < tolerance * gradient.norm()


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
def test_it_trains_with_clipping_in_each_precision(demo_root, tmp_path, precision):
    assert_trains(demo_root, tmp_path, accelerator="gpu", devices=1, max_steps=20, precision=precision)
