import math
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.env.flat_root import towards, write_flat
from tests.perception.painted import colour, expected_views, panorama_rays, save_picture, write_home
from tests.world.drawn import PLACES, load, save
from vlnkit.env import STOP, Action, Environment
from vlnkit.errors import InputError
from vlnkit.files.features.objects import ObjectStore
from vlnkit.files.features.views import FeatureStore
from vlnkit.world.geometry import VIEW_SIZE


@pytest.fixture
def env(tmp_path):
    return Environment(write_flat(tmp_path, "abc"), split="split.json", step_limit=4)


def test_an_agent_sees_what_was_worked_out_by_hand(env):
    one = env.step([towards(env.reset()[0], "e")])[0]  # it now faces +x
    assert (one.step, one.viewpoint, one.heading) == (1, "e", math.pi / 2)
    a, b = sorted(one.candidates)
    assert (a.viewpoint, abs(a.turn), a.slope, a.distance, a.visited) == ("a", math.pi, 0, 3, True)
    assert (b.viewpoint, b.turn, b.distance, b.visited) == (
        "b",
        pytest.approx(-math.pi / 2 - math.atan(3 / 4)),
        5,
        False,
    )
    assert one.describe().splitlines() == [
        "Instruction: Walk abc.",
        "Ahead: e view 15",
        "To the right: e view 18",
        "Behind: e view 21",
        "To the left: e view 12",
        "Choices:",
        "[0] 127 degrees left, 5.0 m: e view 23",
        "[1] 180 degrees left, 3.0 m, visited: e view 21",
        "[stop] end the walk here",
    ]


def test_episodes_end_at_a_stop_or_at_the_limit_and_may_revisit(env):
    seen = env.reset([0, 0])
    for moves in ("be", "a.", "b", "a"):
        seen = env.step([towards(one, viewpoint) for one, viewpoint in zip(seen, moves, strict=True)])
    assert not seen
    assert ["".join(walk.viewpoints) for walk in env.trajectories] == ["ababa", "ae"]
    with pytest.raises(InputError, match="Call reset"):
        env.step([])


def test_notes_stay_with_their_viewpoints_and_no_choice_is_no_move(env):
    env.reset()
    for action in (0, Action(None, note="hm"), Action(0, note="on"), Action(STOP, note="done")):
        env.step([action])
    (walk,) = env.trajectories
    assert (len(walk.viewpoints), walk.notes, walk.unanswered) == (3, ["", "[No choice] hm\non", "done"], 1)


@pytest.mark.parametrize(
    "wrong", [2, -2, None, 1.0, True, "0", [0], Action(2), Action(0, 0), Action(STOP, 0), Action(0, note=1)], ids=repr
)
def test_an_illegal_action_names_its_episode_and_changes_nothing(tmp_path, wrong):
    env = Environment(write_flat(tmp_path, "bc", "abc"), split="split.json")
    env.reset(sorted(range(2), key=lambda key: env.episodes[key].instr_id))
    with pytest.raises(InputError, match="Episode 1_0"):
        env.step([Action(0, note="first"), wrong])
    assert [(walk.viewpoints, walk.notes) for walk in env.trajectories] == [(["b"], []), (["a"], [])]
    assert env.step([np.int64(0), torch.tensor(1)]).step == 1


@pytest.mark.parametrize("wrong", [0, None, [], [0, 0], np.zeros((1, 1), int)], ids=repr)
def test_actions_of_the_wrong_shape_are_refused(env, wrong):
    env.reset()
    with pytest.raises(InputError, match="action"):
        env.step(wrong)


def test_the_arrays_hold_the_stores_features_and_a_stop_names_its_object(demo_root):
    env = Environment(demo_root, "reverie", "train", view_features="views.hdf5", object_features="objects.hdf5")
    views, things = FeatureStore.open(demo_root / "views.hdf5"), ObjectStore.open(demo_root / "objects.hdf5")
    env.reset()
    seen, expected = env.step(np.zeros(len(env.episodes), int)), []
    for row, one in enumerate(seen):
        house = env.files.houses[env.episodes[one.key].item.scan]
        panorama, objects = views.views(house.name, one.viewpoint), things.objects(house.name, one.viewpoint)
        shown = [candidate.view_index for candidate in house.candidates(one.viewpoint)]
        assert (seen.view_features[row] == panorama).all()
        assert (seen.candidate_features[row][seen.candidates.mask[row]] == panorama[shown]).all()
        assert (seen.objects.features[row][seen.objects.mask[row]] == objects.features).all()
        assert np.allclose(np.cos([thing.turn + one.heading for thing in one.objects] - objects.directions[:, 0]), 1)
        expected.append(objects.ids[-1] if objects.ids else None)
    assert not seen.candidate_features[~seen.candidates.mask].any()
    env.step([Action(STOP, len(one.objects) - 1 if one.objects else None) for one in seen])
    assert any(expected) and [walk.object_id for walk in env.trajectories] == expected


def test_navgpts_captions_are_read_by_their_eight_headings(tmp_path):
    texts = [f"down: low {45 * step}\nmiddle: level {45 * step}\ntop: high {45 * step}" for step in range(8)]
    save(write_flat(tmp_path, "eb") / "navgpt/flat.json", dict.fromkeys(PLACES, texts))
    one = Environment(tmp_path, split="split.json", captions="navgpt").reset()[0]
    assert [candidate.caption for candidate in sorted(one.candidates)] == ["level 270", "level 315"]
    assert (one.caption(-0.1, 0.5), one.caption(math.pi, -0.5)) == ("high 0", "low 180")

    save(tmp_path / "navgpt/flat.json", dict.fromkeys(PLACES, texts[1:]))
    with pytest.raises(InputError, match="viewpoint a needs 8 texts"):
        Environment(tmp_path, split="split.json", captions="navgpt")


def test_captions_that_leave_a_viewpoint_out_are_refused(tmp_path):
    file = write_flat(tmp_path, "ab") / "captions/flat.json"
    save(file, {name: views for name, views in load(file).items() if name != "f"})
    with pytest.raises(InputError, match="no captions for the viewpoints f"):
        Environment(tmp_path, split="split.json")
    assert Environment(tmp_path, split="split.json", captions=False).reset()[0].candidates[0].caption is None


def test_pictures_show_the_directions_of_the_views(tmp_path):
    save_picture(write_home(tmp_path) / "scans/home/kitchen.png", colour(panorama_rays(90)))
    item = {"path_id": 1, "scan": "home", "path": ["kitchen", "hall"], "heading": 0, "instructions": ["Go."]}
    one = Environment(tmp_path, split=save(tmp_path / "split.json", [item]), pictures="scans").reset()[0]
    assert one.pictures.shape == (36, *VIEW_SIZE[::-1], 3)
    assert np.abs(one.pictures[:, 5::10, 5::10] - expected_views().astype(int)).max() <= 3


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"step_limit": 0}, "step_limit"),
        ({"object_features": "objects.hdf5"}, "no objects"),
        ({"captions": "nowhere"}, "Cannot find the captions"),
        ({"pictures": "captions"}, "no folder of pictures"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused(demo_root, settings, message):
    with pytest.raises(InputError, match=message):
        Environment(demo_root, **settings)


def test_it_runs_without_torch(demo_root):
    script = f"""
import sys
from vlnkit.cli.main import main
from vlnkit.env import Environment
main(["evaluate", "shortest", "--root", {str(demo_root)!r}, "--task", "reverie"])
Environment({str(demo_root)!r}, view_features="views.hdf5").reset()
print({{"torch", "lightning"}} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.endswith("set()\n")


@pytest.mark.parametrize("captions", ["captions", "navgpt_captions"])
def test_the_published_captions_describe_every_candidate(real_root, captions):
    seen = Environment(real_root, captions=captions).reset(range(100))
    assert all(candidate.caption for one in seen for candidate in one.candidates)
