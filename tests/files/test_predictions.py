import math
from dataclasses import replace

import pytest

from tests.world.drawn import flat, load, save
from vlnkit import InputError
from vlnkit.files import DataRoot
from vlnkit.files.predictions import read_trajectories, write_trajectories
from vlnkit.world import Instruction, Item, Trajectory
from vlnkit.world.episode import episodes_of

ITEM = Item("r2r", "5", "flat", ("a", "b"), 0.5, (Instruction("Go."),))
HOUSES = {"flat": flat()}


@pytest.mark.parametrize(
    "steps",
    [
        [["a", 0, 0], ["a", 0.5, 0], ["e", 0.5, 0], ["b", 0, 0], ["c", 0.0, None]],
        [["a"], ["e", "b", "c"], []],  # a jump of three hops is not a pose
        ["a", "e", "b", "c"],
    ],
)
def test_poses_nested_lists_and_plain_ids_read_alike(tmp_path, steps):
    file = save(tmp_path / "file.json", [{"instr_id": "5_0", "trajectory": steps, "details": {}}])
    assert read_trajectories(file, episodes_of([ITEM])) == [Trajectory("5_0", ["a", "e", "b", "c"])]


@pytest.mark.parametrize(
    ("choice", "object_id"), [({"predObjId": 0}, "0"), ({"pred_objid": "402"}, "402"), ({"predObjId": None}, None)]
)
def test_the_object_may_have_either_name(tmp_path, choice, object_id):
    file = save(tmp_path / "file.json", [{"instr_id": "5_0", "trajectory": ["a"]} | choice])
    assert read_trajectories(file, episodes_of([ITEM]))[0].object_id == object_id


@pytest.mark.parametrize(
    ("ids", "partial", "message"),
    [
        (["5_0"], False, "missing 1 of 2 episodes: 6_0.*--partial"),
        (["5_0", "5_0"], True, "repeated episodes: 5_0"),
        (["5_0", "6_0", "7_0"], False, "unknown episodes: 7_0.*--partial"),
        (["7_0"], True, "unknown episodes: 7_0"),
        ([], True, "holds no episodes"),
    ],
)
def test_each_episode_must_come_once(tmp_path, ids, partial, message):
    file = save(tmp_path / "file.json", [{"instr_id": name, "trajectory": ["a"]} for name in ids])
    with pytest.raises(InputError, match=message):
        read_trajectories(file, episodes_of([ITEM, replace(ITEM, id="6")]), partial)


@pytest.mark.parametrize(("task", "extra"), [("r2r", {}), ("reverie", {"predObjId": 402})])
def test_the_r2r_and_reverie_leaderboard_formats(tmp_path, task, extra):
    episodes = episodes_of([replace(ITEM, task=task)])
    write_trajectories(tmp_path / "out.json", [Trajectory("5_0", ["a", "e"], "402")], episodes, HOUSES)
    poses = [["a", pytest.approx(math.pi / 6), 0], ["e", pytest.approx(math.pi / 2), 0]]
    assert load(tmp_path / "out.json") == [{"instr_id": "5_0", "trajectory": poses} | extra]


def test_the_soon_leaderboard_format_groups_an_items_runs(tmp_path):
    episodes = episodes_of([replace(ITEM, task="soon", id=f"4-{number}") for number in range(2)])
    walks = [Trajectory("4-1_0", ["a"]), Trajectory("4-0_0", ["a", "b"], object_direction=(-math.pi / 2, math.pi / 4))]
    write_trajectories(tmp_path / "out.json", walks, episodes, HOUSES)
    runs = [
        {"path": [["a", 0, 0], ["b", 0, 0]], "obj_heading": [0.75], "obj_elevation": [0.625]},
        {"path": [["a", 0, 0]], "obj_heading": [0], "obj_elevation": [0]},
    ]
    assert load(tmp_path / "out.json") == [{"instr_id": 4, "trajectory": runs}]
    first, second = read_trajectories(tmp_path / "out.json", episodes)
    assert (first.instr_id, first.viewpoints, second.viewpoints) == ("4-0_0", ["a", "b"], ["a"])
    assert first.object_direction == pytest.approx((1.5 * math.pi, math.pi / 4))


def test_duets_soon_output_names_episodes(tmp_path):
    run = {"path": [["a"], ["b", "c"]], "obj_heading": [0.25], "obj_elevation": [0.5]}
    file = save(tmp_path / "file.json", [{"instr_id": "4-0_0", "trajectory": run}])
    episodes = episodes_of([replace(ITEM, task="soon", id="4-0")])
    assert read_trajectories(file, episodes) == [Trajectory("4-0_0", ["a", "b", "c"], None, (math.pi / 2, 0))]


@pytest.mark.parametrize("task", ["r2r", "soon"])
def test_a_walk_that_a_server_would_refuse_is_not_written(tmp_path, task):
    with pytest.raises(InputError, match="Episode 5_0 steps from a to c"):
        episodes = episodes_of([replace(ITEM, task=task)])
        write_trajectories(tmp_path / "out.json", [Trajectory("5_0", ["a", "c"])], episodes, HOUSES)
    assert not (tmp_path / "out.json").exists()


def test_the_real_soon_test_file_gets_a_run_for_every_start_repeats_included(real_root, tmp_path):
    root = DataRoot(real_root, "soon")
    episodes, records = episodes_of(root.items("test")), load(real_root / "SOON/test.json")
    walks = [Trajectory(episode.instr_id, [episode.item.path[0]]) for episode in episodes]
    write_trajectories(tmp_path / "out.json", walks, episodes, root.houses)
    starts = {one["instr_id"]: [run["path"][0][:1] for run in one["trajectory"]] for one in load(tmp_path / "out.json")}
    assert starts == {record["instr_id"]: record["path"] for record in records}
    assert len(read_trajectories(tmp_path / "out.json", episodes)) == 8450
    assert episodes[0].instruction.text == records[0]["instructions"][4]
