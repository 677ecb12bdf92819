"""R4R, RxR and CVDN, on the hand-drawn flat and on their real files."""

import json
import tracemalloc
from collections import Counter

import numpy as np
import pytest

from tests.cli.running import refusal, vlnkit
from tests.world.drawn import connectivity, flat, load, save, save_lines
from vlnkit.files import DataRoot
from vlnkit.files.annotations import read_items, write_items
from vlnkit.files.predictions import write_trajectories
from vlnkit.metrics import score_trajectories, score_trajectory
from vlnkit.tasks import get_task
from vlnkit.world import Episode, Item, Trajectory
from vlnkit.world.mirror import is_english


@pytest.fixture
def root(tmp_path):
    save(tmp_path / "connectivity/flat_connectivity.json", connectivity())
    return tmp_path


def test_r4r_joins_paths_that_end_within_three_metres_of_a_start(root):
    paths = {"A.": ["b", "a"], "B.": ["e", "b", "c"]}  # a to e is 3 m, and c to b 4 m
    records = [
        {"path_id": text, "scan": "flat", "path": paths[text], "heading": 1, "instructions": [text]} for text in paths
    ]
    save(root / "R2R/R2R_train.json", records)
    [item] = DataRoot(root, "r4r").items("train")
    assert (item.task, item.id, item.path, item.references) == ("r4r", "0", tuple("baebc"), ["A.B."])


def test_r4r_made_from_r2r_is_the_published_file_up_to_order(real_root):
    def contents(items):
        return Counter((item.scan, item.path, item.heading, tuple(item.references)) for item in items)

    r2r = DataRoot(real_root)
    made = get_task("r4r").make_items(r2r.items("val_seen"), r2r.houses)
    assert len(made) == 115 and contents(made) == contents(DataRoot(real_root, "r4r").items("val_seen"))


def test_rxr_is_scored_for_each_language_and_written_as_its_server_asks(root, capsys):
    line = {"path_id": 3, "scan": "flat", "path": ["a", "b", "c"], "heading": 0, "instr_encoding": [0, 90000, 2]}
    said = {70: ("en-US", "Go."), 71: ("en-US", "Run."), 72: ("hi-IN", "आगे बढ़ें।")}
    lines = [
        line | {"instruction_id": name, "language": tag, "instruction": text} for name, (tag, text) in said.items()
    ]
    save_lines(root / "RxR/rxr_val_unseen_guide_enc_xlmr.jsonl", lines)
    episodes = DataRoot(root, "rxr").episodes("val_unseen")
    assert [(one.instr_id, one.instruction.token_ids) for one in episodes] == [("70", None), ("71", None), ("72", None)]
    assert [get_task("rxr").can_mirror(one) for one in episodes] == [True, True, False]

    walks = [Trajectory("70", list("abc")), Trajectory("71", ["a"]), Trajectory("72", list("abc"))]
    write_trajectories(out := root / "walks.jsonl", walks, episodes, {"flat": flat()})
    assert json.loads(out.read_text().splitlines()[0]) == {"instruction_id": 70, "path": ["a", "b", "c"]}
    command = "score", out, "--root", root, "--task", "rxr", "--json"
    vlnkit(*command)
    scores = json.loads(capsys.readouterr().out)
    assert [scores[name] for name in ("sr", "en-US/sr", "hi-IN/sr", "hi-IN/episodes")] == pytest.approx(
        [200 / 3, 50, 100, 1]
    )
    vlnkit(*command, "--languages", "en", "--partial")
    assert json.loads(capsys.readouterr().out)["sr"] == 50
    assert "no instruction in the language te. Choose from en-US, hi-IN" in refusal(
        capsys, *command, "--languages", "te"
    )


def test_the_real_rxr_samples_are_read_whole(real_root):
    episodes = DataRoot(real_root, "rxr").episodes("three_languages")
    assert Counter(one.item.language[:2] for one in episodes) == {"en": 153, "hi": 147, "te": 144}
    assert all(is_english(one.instruction.text) == one.item.language.startswith("en") for one in episodes)
    assert len(DataRoot(real_root, "rxr").episodes("val_train_seen")) == 162


@pytest.mark.parametrize(
    ("player", "walk", "expected"),
    [
        ("aebc", "abc", {"gp": 8, "tl": 8, "ne": 0, "osr": 100, "sr": 100, "spl": 100}),  # the player passed b
        ("ae", "abc", {"gp": 8, "tl": 8, "ne": 4, "osr": 100, "sr": 0, "spl": 0}),
        ("ae", "ae", {"gp": -1, "tl": 3, "ne": 5, "osr": 0, "sr": 0, "spl": 0}),
    ],
)
def test_cvdn_trusts_the_player_only_past_the_planners_goal(root, player, walk, expected):
    record = {
        "inst_idx": 9,
        "scan": "flat",
        "target": "towel",
        "start_pano": {"pano": "a", "heading": 1, "elevation": 17},
    }
    record |= {"planner_path": ["a", "b"], "player_path": list(player), "end_panos": ["f", "c"]}
    record["dialog_history"] = [{"role": "navigator", "message": "Up?"}, {"role": "oracle", "message": "No."}]
    save(root / "CVDN/val_unseen.json", [record])
    [episode] = DataRoot(root, "cvdn").episodes("val_unseen")
    assert episode.instruction.text == "The goal room contains the towel. Navigator: Up? Oracle: No."
    assert score_trajectory(Trajectory("9", list(walk)), episode, flat()) == expected
    write_trajectories(root / "walks.json", [Trajectory("9", ["a"])], [episode], {"flat": flat()})
    assert load(root / "walks.json") == [{"inst_idx": 9, "trajectory": [["a", pytest.approx(np.pi / 3), 0]]}]


@pytest.mark.parametrize(
    ("step", "logged"),
    [
        (100, [0.396490, 8.930635, 11.008166, 14.2227, 12.5021]),
        (19900, [1.878040, 9.571991, 9.269382, 23.0430, 20.0066]),
    ],
)
def test_cvdn_gives_the_scores_that_its_authors_logged(real_root, capsys, step, logged):
    vlnkit(
        "score",
        real_root / f"predictions/cvdn/val_unseen_iter_{step}.json",
        "--root",
        real_root,
        "--task",
        "cvdn",
        "--json",
    )
    scores = json.loads(capsys.readouterr().out)
    assert [scores[name] for name in ("gp", "tl", "ne", "sr", "spl")] == pytest.approx(logged, abs=5e-5)


@pytest.mark.parametrize("task", ["r4r", "rxr", "cvdn"])
def test_a_new_tasks_own_paths_score_fully_and_its_items_can_be_written(demo_root, tmp_path, task):
    root = DataRoot(demo_root, task)
    items, episodes = root.items("train"), root.episodes("train")
    scores = score_trajectories(
        [Trajectory(one.instr_id, list(one.item.path)) for one in episodes], episodes, root.houses
    )
    assert (scores["sr"], scores["ne"], scores.get("ndtw", 100)) == (100, 0, 100)
    write_items(tmp_path / "again.json", items)
    facts = [
        [(one.id, one.path, one.references, one.goals, one.language) for one in each]
        for each in (items, read_items(tmp_path / "again.json", task))
    ]
    assert facts[0] == facts[1]


def test_duets_soon_folder_gives_the_current_test_set(tmp_path):
    folder = tmp_path / "SOON/annotations/bert_enc"
    old = save(folder / "test_enc.jsonl", [])
    root = DataRoot(tmp_path, "soon")
    assert not root.has_split("test")
    new = save(folder / "test_v2_enc.jsonl", [])
    assert [root.split_file(split) for split in ("test", "test_v2", "test_v1")] == [new, new, old]


def test_the_longest_walk_of_the_longest_path_is_scored_in_little_memory():
    path = ("a", "b") * 5000
    tracemalloc.start()
    scores = score_trajectory(Trajectory("1_0", list(path)), Episode("1_0", Item("r4r", "1", "flat", path, 0)), flat())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores["ndtw"] == 100 and peak < 20e6
