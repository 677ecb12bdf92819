"""What makes the follower fast changes none of its results."""

from collections import Counter
from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.agent.small import CAPTION_STYLE, assert_backward_repeats_dropout, small_agent, small_data
from vlnkit import WPCLAgent
from vlnkit.agent import context
from vlnkit.agent.network.layers import LayerShape, SelfAttention
from vlnkit.agent.speed import buckets, layouts, packing, view_table
from vlnkit.agent.speed import cuda_graphs as graphs


class OwnChoice(WPCLAgent):
    def choose(self, context, steps, scores):
        assert scores.logits.requires_grad
        return super().choose(context, steps, scores)


@pytest.mark.parametrize(("task", "style"), [("r2r", CAPTION_STYLE), ("reverie", {})])
def test_walking_first_gives_the_losses_and_gradients_of_scoring_each_step(demo_root, task, style):
    batch, results = small_data(demo_root, task).batch("train")[::2], []
    for cls in (WPCLAgent, OwnChoice):
        agent = small_agent(demo_root, task, cls, seed=1, step_limit=4, **style)
        teacher, sampled = agent.dagger_rollouts(batch[:4], batch[4:])
        assert len(sampled._scores) == (1 if cls is WPCLAgent else sampled.steps.time.max() + 1)
        terms = agent.rollout_losses(teacher, sampled)
        sum(terms.values()).backward()
        gradients = {name: weight.grad for name, weight in agent.named_parameters()}
        results.append((terms, gradients, teacher.trajectories + sampled.trajectories))
    assert sampled.steps.time.max() > 1
    assert results[0][2] == results[1][2]
    torch.testing.assert_close(results[0][:2], results[1][:2], rtol=1e-3, atol=1e-4)


def test_every_weight_gets_its_gradient_under_autocast(demo_root):
    agent, batch = small_agent(demo_root), small_data(demo_root).batch("train")[:2]
    with torch.autocast("cpu", torch.bfloat16):
        loss = sum(agent.losses(batch).values())
    loss.backward()
    assert [name for name, weight in agent.named_parameters() if weight.grad is None] == []


class CountCasts(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.casts = Counter()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function in (torch.ops.aten._to_copy.default, torch.ops.aten.to.dtype):
            self.casts[args[0].data_ptr()] += 1
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_walk_converts_each_weight_once(demo_root, mode):
    agent, batch = small_agent(demo_root, seed=1), small_data(demo_root).batch("train")[:4]
    with mode(), torch.autocast("cpu", torch.bfloat16, cache_enabled=False), CountCasts() as counter:
        assert agent.rollout(batch).steps.time.max() > 0
    assert counter.casts[agent.policy.map_branch.cross[0].query.weight.data_ptr()] == 1


@pytest.fixture
def padded_as_for_graphs(monkeypatch):
    """Take the way of CUDA graphs on the CPU: the same padded inputs, with the layers run again for each replay."""
    monkeypatch.setattr(graphs.Graphs, "_record", lambda self, work, device: work)

    @contextmanager
    def padded():
        with monkeypatch.context() as patch:
            patch.setattr(WPCLAgent, "on_gpu", True)
            yield

    return padded


@pytest.mark.parametrize(("task", "style"), [("r2r", CAPTION_STYLE), ("soon", {})])
@torch.no_grad()
def test_the_padding_for_graphs_changes_no_score(demo_root, padded_as_for_graphs, task, style):
    agent, batch = small_agent(demo_root, task, seed=1, **style), small_data(demo_root, task).batch("train")[:9]
    expected = agent.rollout(batch)
    with padded_as_for_graphs():
        found = agent.rollout(batch)
    assert graphs._recorded[agent.policy][False]._graphs
    torch.testing.assert_close(vars(found.scores), vars(expected.scores), rtol=0, atol=1e-4)


def terms_and_gradients(agent, batch):
    agent.zero_grad()
    torch.manual_seed(0)
    terms = agent.losses(batch)
    sum(terms.values()).backward()
    return terms, {name: weight.grad for name, weight in agent.named_parameters()}


def use_packing(monkeypatch, fit):
    for module in (context, graphs, layouts):
        monkeypatch.setattr(module, "fit_to_device", fit)


@pytest.mark.parametrize(
    ("task", "style", "rounded"), [("r2r", CAPTION_STYLE, True), ("soon", {}, True), ("soon", {}, False)]
)
def test_buckets_and_rounded_counts_change_no_gradient(demo_root, monkeypatch, task, style, rounded):
    agent, batch = small_agent(demo_root, task, seed=1, **style), small_data(demo_root, task).batch("train")[::3]
    use_packing(monkeypatch, lambda plain: plain)
    expected, made = terms_and_gradients(agent, batch), []
    monkeypatch.setattr(buckets, "LEAST_PLACES", 10)
    monkeypatch.setattr(buckets, "PLACES_IN_A_BUCKET", 10)
    monkeypatch.setattr(buckets, "TILE", 5)
    monkeypatch.setattr(packing, "LANES", 3)
    use_packing(monkeypatch, lambda plain: made.append(buckets.BucketedPacking(plain, rounded)) or made[-1])
    torch.testing.assert_close(terms_and_gradients(agent, batch), expected, rtol=1e-3, atol=1e-4)
    assert max(len(each.buckets) for each in made) > 2


@pytest.mark.parametrize(("task", "style"), [("r2r", CAPTION_STYLE), ("soon", {})])
def test_a_gpus_paddings_change_no_gradient(demo_root, padded_as_for_graphs, monkeypatch, task, style):
    agent, batch = small_agent(demo_root, task, seed=1, **style), small_data(demo_root, task).batch("train")[::3]
    expected = terms_and_gradients(agent, batch)
    use_packing(monkeypatch, lambda each: packing.RoundedPacking(each))
    with padded_as_for_graphs():
        found = terms_and_gradients(agent, batch)
    assert len(graphs._recorded[agent.text_encoder.encoder][False]._graphs) == 2  # forward and backward
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


def test_a_replayed_backward_pass_has_the_same_dropout(demo_root, padded_as_for_graphs):
    with padded_as_for_graphs():
        assert_backward_repeats_dropout(small_agent(demo_root), small_data(demo_root).batch("train")[:3])


@torch.no_grad()
def test_a_stack_with_a_hook_is_not_replayed(demo_root, padded_as_for_graphs):
    agent, batch = small_agent(demo_root), small_data(demo_root).batch("train")[:2]
    agent.policy.map_branch.layers[0].register_forward_hook(lambda *_: None)
    with padded_as_for_graphs():
        agent.rollout(batch)
    assert not graphs._recorded[agent.policy][False]._graphs


@torch.no_grad()
def test_the_contrast_module_may_be_folded_into_the_projection_and_the_table_may_fill_up(demo_root, monkeypatch):
    agent, batch = small_agent(demo_root, seed=1, **CAPTION_STYLE), small_data(demo_root).batch("train")[:4]
    expected, calls = agent.rollout(batch).scores, []
    monkeypatch.setattr(view_table, "MOST_BYTES", 0)
    agent.contrast.register_forward_hook(lambda *_: calls.append(1))
    found = agent.rollout(small_data(demo_root).batch("train")[:4]).scores
    assert len(calls) > 1
    torch.testing.assert_close(vars(found), vars(expected), rtol=0, atol=1e-4)


def test_sectors_follow_the_views_that_a_hook_changed(demo_root):
    agent, batch = small_agent(demo_root, **CAPTION_STYLE), small_data(demo_root).batch("train")[:2]
    panoramas = agent.look(batch, agent.rollout(batch, "teacher").steps)
    before = panoramas.sector_features
    panoramas.view_features = 2 * panoramas.view_features
    torch.testing.assert_close(panoramas.sector_features, 2 * before)


def test_attention_with_a_tiny_dropout_equals_torchs():
    attention = SelfAttention(LayerShape(12, 3, 12, attention_dropout=1e-9))
    torch.manual_seed(0)
    parts, bias = torch.randn(3, 2, 3, 5, 4), torch.randn(2, 1, 5, 5).index_fill(3, torch.tensor(4), -torch.inf)
    torch.testing.assert_close(attention.train().attend(*parts, bias), attention.eval().attend(*parts, bias))
