from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from scipy import stats

from tests.agent.small import small_data
from tests.world.drawn import flat, save
from vlnkit import InputError, R2RDataModule, REVERIEDataModule
from vlnkit.augment import sample_paths
from vlnkit.augment.paths import _viewpoint_counts
from vlnkit.files.annotations import item_record


def ends(items):
    return {(item.path[0], item.path[-1]) for item in items}


def metres(data, item):
    house = data.files.houses[item.scan]
    return np.linalg.norm(np.diff(house.positions[house.trace(item.path, item.id)], axis=0), axis=1).sum()


@pytest.mark.parametrize("task", ["r2r", "reverie", "soon"])
def test_paths_are_new_distinct_shortest_and_in_training_houses(demo_root, task):
    data = small_data(demo_root, task)
    items, training = list(sample_paths(data)), data.items("train")
    assert len(ends(items)) == len({item.id for item in items}) == len(items) > 5
    assert not ends(items) & ends(item for split in data.files.rules.splits for item in data.items(split))
    assert {item.scan for item in items} <= {item.scan for item in training}
    assert {len(item.path) for item in items} <= {len(item.path) for item in training}
    for item in items:
        house = data.files.houses[item.scan]
        assert metres(data, item) == pytest.approx(
            house.distances[house.index(item.path[0]), house.index(item.path[-1])]
        )
        assert not item.pre_explored
        if task != "r2r":
            assert item.path[-1] in item.target.viewpoints and item.path[0] not in item.target.viewpoints
        if task == "reverie":
            assert item.target.id in data.files.boxes.visible(item.scan, item.path[-1])


def test_viewpoints_are_counted_on_long_corridors_and_in_loops(demo_root):
    names = [f"v{row}" for row in range(300)]
    corridor = flat(
        {name: (row, 0, 1.5) for row, name in enumerate(names)},
        {one + other for pair in pairwise(names) for one, other in (pair, pair[::-1])},
    )
    np.testing.assert_array_equal(_viewpoint_counts(corridor), 1 + abs(np.arange(300)[:, None] - np.arange(300)))
    house = small_data(demo_root).files.houses["house000"]
    lengths = [[len(house.shortest_path(start, goal)) for goal in house.viewpoints] for start in house.viewpoints]
    assert _viewpoint_counts(house).tolist() == lengths


def test_the_seed_decides_the_sample(demo_root):
    first, again, other = (list(sample_paths(small_data(demo_root), 5, seed=seed)) for seed in (1, 1, 2))
    assert first == again and ends(first) != ends(other)


def test_other_houses_are_marked_and_withheld_paths_avoided(demo_root, capsys):
    data = small_data(demo_root)
    items = list(sample_paths(data, houses=["test", "house000"]))
    assert {(item.scan, item.pre_explored) for item in items} == {
        ("house000", False),
        ("house005", True),
        ("house006", True),
    }
    assert not {item.path[0] for item in items} & {item.path[0] for item in data.items("test")}
    assert "Pre-exploring house005, house006" in capsys.readouterr().err


def test_a_house_held_out_of_training_is_left_out(demo_root, tmp_path):
    kept = [item_record(item) for item in small_data(demo_root).items("train") if item.scan != "house001"]
    data = small_data(demo_root, train_split=str(save(tmp_path / "fewer.json", kept)))
    assert {item.scan for item in sample_paths(data)} == {"house000", "house002"}


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("r2r", {"count": 10_000}, r"have \d+ new paths"),
        ("r2r", {"houses": ["hose000"]}, "neither a house"),
        ("soon", {"houses": ["val_unseen_house"]}, "SOON's targets come from its training split"),
    ],
)
def test_what_cannot_be_sampled_is_refused(demo_root, task, options, message):
    with pytest.raises(InputError, match=message):
        sample_paths(small_data(demo_root, task), **options)


@pytest.mark.parametrize("module", [R2RDataModule, REVERIEDataModule])
def test_real_lengths_are_those_of_training(real_root, module):
    data = module(real_root)
    items, training = list(sample_paths(data, 8000)), data.items("train")
    ours, theirs = (Counter(len(item.path) for item in group) for group in (items, training))
    assert {size: count / len(items) for size, count in ours.items()} == pytest.approx(
        {size: count / len(training) for size, count in theirs.items()}, abs=0.003
    )
    assert stats.ks_2samp(*([metres(data, item) for item in group] for group in (items, training))).statistic < 0.02
    assert not ends(items) & ends(training + data.items("val_seen"))
    assert max(Counter(item.scan for item in items).values()) < 0.04 * len(items)  # the houses take turns
