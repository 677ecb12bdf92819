import math
from dataclasses import replace

import numpy as np
import pytest

from tests.world.drawn import flat
from vlnkit import InputError
from vlnkit.data.scenes import Scenes
from vlnkit.files.features.lists import ObjectLists
from vlnkit.files.features.views import FeatureStore
from vlnkit.speaker import describe_path, shuffle_paths
from vlnkit.speaker.prompts import hide_label, show_label
from vlnkit.world import Instruction, Item
from vlnkit.world.target import Box, Target

# Facing west at b, the walker turns right to go north to c, then right again to go east to f.
WALK = Item("reverie", "1_7", "flat", ("b", "c", "f"), 1.5 * math.pi, target=Target(("f",), "7", "floor lamp"))


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """The flat, where a view's features are its viewpoint's number and its own."""
    house = flat()
    views = [(f"flat_{name}", np.stack([np.full(36, row), np.arange(36.0)], 1)) for row, name in enumerate("abcef")]
    lists = {key: [[] for _ in range(36)] for key, _ in views}
    for view, names in {15: ["sofa", "rug"], 3: ["door"], 4: ["door"], 5: ["rug", "door"]}.items():
        lists["flat_f"][view] = names
    store = FeatureStore.write(tmp_path_factory.mktemp("views") / "store", views, {})
    return Scenes({"flat": house}, store, 2, object_lists=ObjectLists(lists))


def test_the_papers_prompt_is_the_frontal_views_the_label_and_the_last_views_objects(scenes):
    prompt = describe_path(WALK, scenes, most_objects=5)
    assert prompt.views.tolist() == [[1, 12], [2, 15], [4, 15]]
    assert prompt.text == " floor lamp: sofa, rug"
    assert not prompt.cues.any()


def test_turns_are_told_from_where_the_walker_was_facing(scenes):
    prompt = describe_path(replace(WALK, task="r2r", target=None), scenes, turns=True)
    assert prompt.cues == pytest.approx(np.array([[1, 0, 0, 1, 0], [1, 0, 0, 1, 0], [0, 1, 0, 1, 0]]), abs=1e-6)
    assert prompt.text == ""


def test_the_goals_panorama_adds_its_mean_and_its_commonest_objects(scenes):
    prompt = describe_path(WALK, scenes, most_objects=2, goal_panorama=True)
    assert prompt.views[-1].tolist() == [4, 17.5]
    assert prompt.cues[:, 4].tolist() == [0, 0, 0, 1]
    assert prompt.text == " floor lamp: door, rug"


def test_side_views_are_the_means_to_the_left_to_the_right_and_ahead(scenes):
    prompt = describe_path(WALK, scenes, turns=True, side_views=True)
    # Going north, ahead is columns 11, 0 and 1. A column's mean over its three views is its number plus 12.
    assert prompt.views[:6].tolist() == [[1, 21], [1, 15], [1, 16], [2, 16], [2, 18], [2, 15]]
    assert prompt.cues[:3] == pytest.approx(np.array([[-1, 0, 0, 0, 1], [1, 0, 0, 0, 1], [1, 0, 0, 1, 0]]), abs=1e-6)
    assert len(prompt.views) == len(prompt.cues) == 9


def test_storeys_are_counted_from_the_lowest_and_stairs_make_none(scenes):
    house, heights = flat(), {"a": -1.5, "b": -1.4, "c": 0.0, "e": 1.5, "f": 1.5}
    house.positions = np.array(
        [[*at[:2], heights.get(name, 1.5)] for name, at in zip(house.viewpoints, house.positions, strict=True)]
    )
    assert (
        describe_path(WALK, replace(scenes, houses={"flat": house}), storey=True).text == " up level 2 of 2 floor lamp:"
    )
    assert describe_path(WALK, scenes, storey=True).text == " on level 1 of 1 floor lamp:"


def test_the_label_is_hidden_as_a_whole_word_and_comes_back():
    hidden = hide_label("Floor lamp, floor lamps, floor lampshade, subfloor lamp", WALK)
    assert hidden == "@, @s, floor lampshade, subfloor lamp"
    assert show_label(hidden, WALK).startswith("floor lamp, floor lamps, ")


def test_facing_a_target_that_is_low_and_to_the_south(scenes):
    target = Target(("f",), name="rug", boxes={"f": Box((math.pi, -0.5), ())})
    assert describe_path(replace(WALK, target=target), scenes, face_target=True).views[-1].tolist() == [4, 6]


def test_reveries_target_is_found_among_the_object_features(make_data):
    whole = make_data(object_features="objects.hdf5").batch("val_unseen", per_item=True)
    for item in whole.items:
        objects = whole.scenes.objects(item.scan, item.path[-1])
        heading, _ = objects.directions[objects.ids.index(item.target.id)]
        last = describe_path(item, whole.scenes, face_target=True).views[-1]
        (view,) = np.flatnonzero((whole.scenes.views(item.scan, item.path[-1]) == last).all(axis=1))
        assert math.cos(math.radians(30 * view) - heading) >= math.cos(math.radians(15.001))


def test_what_cannot_be_described_is_refused(scenes):
    with pytest.raises(InputError, match="1_7 has only a start"):
        describe_path(replace(WALK, path=("b",), target=None), scenes)
    with pytest.raises(InputError, match="Set object_lists"):
        describe_path(WALK, replace(scenes, object_lists=None), most_objects=1)
    with pytest.raises(InputError, match="object_features"):
        describe_path(WALK, scenes, face_target=True)


def test_shuffling_moves_whole_paths_and_leaves_targets_and_references():
    items = [Item("reverie", n, n, (n,), int(n), (Instruction(n),), Target(name=n)) for n in "0123456789"]
    shuffled = shuffle_paths(items)
    assert all(item.id == item.target.name == item.references[0] for item in shuffled)
    assert all(item.scan == item.path[0] == str(item.heading) for item in shuffled)
    assert [item.scan for item in shuffled] != sorted(item.scan for item in shuffled) == list("0123456789")
