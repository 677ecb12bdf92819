from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.agent.small import CAPTION_STYLE, small_agent, small_data
from vlnkit.files import FeatureStore
from vlnkit.world import House
from vlnkit.world.mirror import mirror


def reflected(batch, folder):
    """Give the same episodes in houses whose x runs the other way, with their panoramas turned inside out."""
    store, views = batch.scenes.view_store, np.arange(36) // 12 * 12 + -np.arange(36) % 12
    store = FeatureStore.write(folder, ((key, store.rows[span][views]) for key, span in store.spans.items()), {})
    houses = {h.name: House(h.name, h.viewpoints, h.positions * [-1, 1, 1], h.adjacent) for h in batch.houses}
    episodes = [replace(each, item=replace(each.item, heading=-each.item.heading)) for each in batch.episodes]
    return replace(batch, episodes=episodes, scenes=replace(batch.scenes, houses=houses, view_store=store))


def chances(agent, batch):
    walks = agent.rollout(batch, "teacher").explained_trajectories
    return [decision.moves | {"stop": decision.stop} for walk in walks for decision in walk.decisions]


@pytest.mark.parametrize("style", [CAPTION_STYLE, {}])
@torch.no_grad()
def test_a_mirrored_episode_is_sensed_as_in_the_reflected_house(demo_root, tmp_path, style):
    agent, batch = small_agent(demo_root, seed=1, **style), small_data(demo_root).batch("train")[::5]
    plain = chances(agent, batch)
    expected = chances(agent, reflected(batch, tmp_path / "views"))
    both = replace(batch, episodes=[replace(each, mirrored=True) for each in batch.episodes] + batch.episodes)
    assert chances(agent, both) == [pytest.approx(each, abs=0.002) for each in expected + plain]
    assert plain != [pytest.approx(each, abs=0.002) for each in expected]


def test_training_draws_each_episode_both_ways_and_validation_only_as_it_is(demo_root):
    data = small_data(demo_root, mirror=True)
    episodes = data.batch("train").episodes
    drawn = [episode for batch in data.train_dataloader() for episode in batch.episodes]
    assert sorted(map(repr, drawn)) == sorted(map(repr, [*episodes, *map(mirror, episodes)]))
    assert not any(each.mirrored for loader in data.val_dataloader() for batch in loader for each in batch.episodes)
