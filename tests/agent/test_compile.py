"""``torch.compile`` is given whole networks, and changes no result."""

import pytest
import torch

from tests.agent.small import CAPTION_STYLE, quiet_trainer, small_agent, small_data

THIN = {"map_layers": 1, "local_layers": 1, "dropout": 0.0, "feature_dropout": 0.0, "step_limit": 3}


@pytest.fixture
def graphs():
    yield []
    torch.compiler.reset()


def compiled(module, graphs):
    return torch.compile(module, backend=lambda graph, inputs: graphs.append(graph) or graph.forward, dynamic=True)


@torch.no_grad()
def test_each_network_is_one_graph(demo_root, graphs):
    agent = small_agent(demo_root, "reverie", seed=1, **THIN | {"step_limit": 1})
    batch = small_data(demo_root, "reverie").batch("train")[::5]
    torch.testing.assert_close(
        vars(compiled(agent, graphs)(batch).scores), vars(agent(batch).scores), atol=1e-4, rtol=0
    )
    assert len(graphs) == 3  # the text layers, the view encoder and the policy


def test_a_compiled_agent_trains_and_validates_to_the_same_result(demo_root, tmp_path, graphs):
    results = []
    for wrap in (lambda agent: agent, lambda agent: compiled(agent, graphs)):
        agent = small_agent(demo_root, **THIN | CAPTION_STYLE | {"local_layers": 0, "step_limit": 1})
        trainer = quiet_trainer(tmp_path, max_steps=1, limit_val_batches=1)
        trainer.fit(wrap(agent), small_data(demo_root, val_splits=["val_unseen"]))
        results.append((trainer.callback_metrics, [weight.grad for weight in agent.parameters()]))
    assert graphs
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)
