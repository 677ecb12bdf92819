import math
import random

import pytest
import torch

from tests.agent.small import small_agent, small_data
from vlnkit import InputError
from vlnkit.agent import partial_info_nce, selection_matrix


def loop_from_the_paper(features, lists, fraction, temperature, min_shared=1):
    """Equations 3 to 7, one pair at a time."""
    objects = features[:, : int(fraction * features.shape[1])].double()
    rows = range(len(lists))
    joined = [[len(set(one) & set(other)) >= min_shared for other in lists] for one in lists]
    q = [[math.exp(one @ other / (temperature * one.norm() * other.norm())) for other in objects] for one in objects]
    terms = [
        -math.log(q[i][j] / (q[i][j] + sum(q[i][k] for k in rows if not joined[i][k] and not joined[j][k])))
        for i in rows
        for j in rows
        if i != j and joined[i][j]
    ]
    return sum(terms) / len(terms) if terms else 0.0


def random_lists(count, seed):
    draw = random.Random(seed)
    return [draw.sample("abcdefg", draw.randint(0, 3)) for _ in range(count)]


def test_selection_counts_distinct_shared_names():
    lists = [["desk", "chair"], ["chair", "desk", "sofa"], ["sofa", "sofa"], []]
    assert selection_matrix(lists).int().tolist() == [[1, 1, 0, 0], [1, 1, 1, 0], [0, 1, 1, 0], [0, 0, 0, 0]]
    assert selection_matrix(lists, 2).int().tolist() == [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]]
    assert selection_matrix([]).shape == (0, 0)


@pytest.mark.parametrize("temperature", [1.0, 0.1, 0.03, 0.005])
@pytest.mark.parametrize("min_shared", [1, 2])
def test_loss_equals_the_papers_equations(temperature, min_shared):
    for seed in range(3):
        lists, features = random_lists(14, seed), torch.randn(14, 23, generator=torch.Generator().manual_seed(seed))
        loss = partial_info_nce(features, selection_matrix(lists, min_shared), 0.2, temperature)
        assert loss.item() == pytest.approx(loop_from_the_paper(features, lists, 0.2, temperature, min_shared), 1e-4)


def test_one_pair_and_one_negative_by_hand():
    features = torch.tensor([[1.0, 0.0], [2.0, 0.0], [0.0, 3.0]])
    loss = partial_info_nce(features, selection_matrix([["bed"], ["bed"], []]), 1.0, 0.5)
    assert loss.item() == pytest.approx(math.log(1 + math.exp(-2)))


def test_only_the_object_features_get_gradient():
    features = torch.randn(12, 20, generator=torch.Generator().manual_seed(0)).requires_grad_()
    partial_info_nce(features, selection_matrix(random_lists(12, 0))).backward()
    assert features.grad[:, :4].abs().sum(dim=0).all()
    assert not features.grad[:, 4:].any()


@pytest.mark.parametrize("lists", [[["a"], ["b"], []], [["a"], ["a"], ["a"]]], ids=["no positives", "no negatives"])
def test_nothing_to_contrast_gives_zero_loss_and_gradient(lists):
    features = torch.arange(30.0).view(3, 10).requires_grad_()
    loss = partial_info_nce(features, selection_matrix(lists))
    loss.backward()
    assert loss == 0
    assert not features.grad.any()


def test_half_precision_does_not_overflow():
    features = torch.randn(14, 40, generator=torch.Generator().manual_seed(0)).half()
    lists = random_lists(14, 1)
    with torch.autocast("cpu", torch.float16):
        loss = partial_info_nce(features, selection_matrix(lists), 0.2, 0.05)
    assert loss.item() == pytest.approx(loop_from_the_paper(features, lists, 0.2, 0.05), 1e-4)


@pytest.mark.parametrize("settings", [{"object_fraction": 0.01}, {"object_fraction": 2}, {"temperature": 0}])
def test_unworkable_settings_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        partial_info_nce(torch.ones(2, 10), torch.ones(2, 2, dtype=torch.bool), **settings)


@torch.no_grad()
def test_the_agent_contrasts_the_views_that_each_episode_visited(demo_root):
    agent, batch = small_agent(demo_root, history_views="level"), small_data(demo_root).batch("train")[2:4]
    expected = []
    for item in batch.items:
        features = torch.cat([torch.tensor(batch.scenes.views(item.scan, name)[12:24]) for name in item.path])
        lists = [batch.scenes.object_lists.names(item.scan, name, view) for name in item.path for view in range(12, 24)]
        expected.append(loop_from_the_paper(agent.contrast(features.float()), lists, 0.2, 0.1))
    assert min(expected) > 0
    assert agent.contrastive_loss(agent.rollout(batch, "teacher")).item() == pytest.approx(sum(expected) / 2, 1e-4)
