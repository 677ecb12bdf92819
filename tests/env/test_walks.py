import math

import numpy as np
import pytest

from tests.world.drawn import flat
from vlnkit.env import Referee
from vlnkit.env.atlas import Atlas
from vlnkit.env.walks import Walks
from vlnkit.errors import InputError
from vlnkit.files import DataRoot
from vlnkit.world.episode import Episode, Item, episodes_of


def walks_in_the_flat(*paths):
    episodes = [Episode(f"{path}_0", Item("r2r", path, "flat", tuple(path), 0.0)) for path in paths]
    return Walks(episodes, Atlas([flat()]))


def test_a_batch_over_many_houses_sees_and_faces_what_each_house_says(demo_root):
    root, random = DataRoot(demo_root), np.random.default_rng(0)
    episodes = episodes_of(root.items("train"))
    walks = Walks(episodes, Atlas(root.houses[episode.item.scan] for episode in episodes))
    for turn in range(8):
        agents = np.flatnonzero(random.random(len(episodes)) < 0.7)
        sight = walks.candidates(agents)
        for row, agent in enumerate(agents):
            house = walks.houses[agent]
            columns = zip(*(table[row] for table in sight), strict=True)
            found = [(house.viewpoints[neighbour], *rest) for neighbour, *rest in columns if neighbour >= 0]
            assert found == house.candidates(house.viewpoints[walks.viewpoints[agent]])
        choices = random.integers((sight.neighbour >= 0).sum(axis=1))
        targets = sight.neighbour[range(len(agents)), choices]
        walks.move(agents, choices) if turn % 2 else walks.move_to(agents, targets)
        assert (walks.viewpoints[agents] == targets).all()
    for episode, house, path, facing in zip(episodes, walks.houses, walks.paths, walks.facing, strict=True):
        assert facing == house.views_along([house.viewpoints[row] for row in path], episode.item.heading)[-1]


@pytest.mark.parametrize("method, wrong", [("move", 2), ("move", -1), ("move_to", 2), ("move_to", -1)])
def test_a_refused_move_names_its_episode_and_moves_nobody(method, wrong):
    walks = walks_in_the_flat("bc", "abc")
    with pytest.raises(InputError, match="Episode abc_0"):
        getattr(walks, method)(np.arange(2), np.array([0, wrong]))
    assert walks.paths == [[1], [0]] and walks.viewpoints.tolist() == [1, 0]


def test_rewards_are_those_worked_out_by_hand():
    walks, agent = walks_in_the_flat("abc"), np.array([0])
    for viewpoint in "ebcf":
        walks.move_to(agent, np.array([walks.houses[0].index(viewpoint)]))
    # One hop to e, a jump of two to c, a hop to f, and a stop.
    before, after = np.array([0, 1, 3, 4]), np.array([1, 3, 4, 4])
    rewards = Referee(walks).rewards(np.zeros(4, int), before, after, before == after)
    assert rewards.progress.tolist() == [-1, 9, -2, 0]
    assert rewards.success.tolist() == [0, 0, 0, 1]
    assert rewards.ndtw == pytest.approx(np.diff([math.exp(-cost / 9) for cost in (12, 13, 3, 5, 5)]))
