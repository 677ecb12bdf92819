import json

import pytest

from tests.world.drawn import connectivity, load, outline, save
from vlnkit.cli.main import main

ITEM = {"scan": "flat", "path_id": 5, "path": ["a", "e", "b", "c"], "heading": 0, "instructions": ["Go.", "Run."]}
WALKS = [{"instr_id": "5_0", "trajectory": [["a"], ["b", "c", "f"]]}, {"instr_id": "5_1", "trajectory": [["a"]]}]


@pytest.fixture
def run(tmp_path, capsys):
    """Score predictions in a root that holds the hand-drawn flat."""
    save(tmp_path / "connectivity/flat_connectivity.json", connectivity())
    save(tmp_path / "R2R/R2R_val_unseen.json", [ITEM])
    save(tmp_path / "R2R/R2R_test.json", [ITEM | {"path": ["a"]}])

    def run(predictions, *options):
        main(["score", str(save(tmp_path / "walks.json", predictions)), "--root", str(tmp_path), *map(str, options)])
        return capsys.readouterr()

    return run


def test_json_is_one_flat_object(run):
    scores = json.loads(run(WALKS, "--task", "r2r", "--split", "val_unseen", "--json").out)
    assert list(scores) == ["episodes", "tl", "ne", "osr", "sr", "spl", "ndtw", "sdtw", "cls"]
    assert list(scores.values())[:6] == [2, 5, 5, 50, 50, 40]


def test_the_table_a_subset_and_duets_spl(run):
    rows = dict(line.split() for line in run(WALKS[:1], "--partial", "--spl-length", "annotated").out.splitlines())
    assert (rows["episodes"], rows["spl"]) == ("1", "100.00")


@pytest.mark.parametrize(
    ("walks", "options", "message"),
    [
        (WALKS[:1], [], "missing 1 of 2 episodes: 5_1"),
        ([{"instr_id": "5_0", "trajectory": ["a", "c"]}], ["--partial"], "Episode 5_0 steps from a to c"),
        ([{"instr_id": "5_0"}], [], "has the fields instr_id. A walk needs"),
        ([ITEM | {"instr_id": "5_0"}], [], "path without a scan"),
        (WALKS, ["--split", "test"], "withheld"),
        (WALKS, ["--split", "valunseen"], "Cannot find R2R's valunseen split"),
    ],
)
def test_a_fault_gives_a_message_and_no_score(run, capsys, walks, options, message):
    with pytest.raises(SystemExit, match="1"):
        run(walks, "--json", *options)
    output = capsys.readouterr()
    assert message in output.err and not output.out


def test_a_test_split_is_converted_without_a_score(run, tmp_path):
    output = run(WALKS, "--split", "test", "--out", tmp_path / "out.json", "--json")
    assert json.loads(output.out) == {"episodes": 2}
    assert [step[0] for step in load(tmp_path / "out.json")[0]["trajectory"]] == ["a", "b", "c", "f"]


@pytest.mark.parametrize(("version", "folder"), [(1, "REVERIE"), (2, "REVERIE_v2")])
def test_duets_reverie_file_is_scored_and_converted(run, tmp_path, version, folder):
    save(tmp_path / folder / "REVERIE_val_unseen.json", [ITEM | {"id": "5_7", "objId": 7, "instructions": ["Find."]}])
    save(tmp_path / folder / "BBoxes.json", {"flat_f": {"7": {"visible_pos": [3]}}})
    walk, options = WALKS[0] | {"instr_id": "5_7_0"}, ["--task", "reverie", "--version", version, "--json"]
    output = run([walk | {"pred_objid": "7"}], *options, "--out", tmp_path / "out.json").out
    assert json.loads(output) == {"episodes": 1, "tl": 10, "osr": 100, "sr": 100, "spl": 80, "rgs": 100, "rgspl": 80}
    assert load(tmp_path / "out.json")[0]["predObjId"] == 7
    assert run(load(tmp_path / "out.json"), *options).out == output
    unmeasured = run([walk], *options)
    assert "names no object" in unmeasured.err and list(json.loads(unmeasured.out)) == [
        "episodes",
        "tl",
        "osr",
        "sr",
        "spl",
    ]


def test_duets_soon_file_is_scored_and_converted_with_a_box_across_heading_zero(run, tmp_path):
    boxes = [{"scan": "flat", "image_id": "c", "obj_name": "cup", "target": outline(0.1, 0)}]
    item = {"instructions": [["", "", "", "", "A cup."]], "path": [["a", "b", "c"], ["f", "c"]], "bboxes": boxes}
    save(tmp_path / "SOON/val_unseen_house.json", [item])
    runs = {"0-0_0": ([["a"], ["e"], ["b", "c"]], 0.99), "0-1_0": ([["f"], ["c"]], 0.5)}
    walks = [
        {"instr_id": name, "trajectory": {"path": path, "obj_heading": [turns], "obj_elevation": [0.5]}}
        for name, (path, turns) in runs.items()
    ]
    output = run(walks, "--task", "soon", "--json", "--out", tmp_path / "out.json").out
    expected = {
        "episodes": 2,
        "tl": 7,
        "ne": 0,
        "osr": 100,
        "sr": 100,
        "spl": 250 / 3,
        "det_sr": 50,
        "det_spl": 100 / 3,
    }
    assert json.loads(output) == pytest.approx(expected)
    assert run(load(tmp_path / "out.json"), "--task", "soon", "--json").out == output


def test_a_third_partys_run_gets_the_scores_that_it_logged(real_root, capsys):
    file = real_root / "predictions/navgpt/submit_R2R_val_unseen_instr.json"
    main(["score", str(file), "--root", str(real_root), "--partial"])
    logged = "episodes 100 tl 18.35 ne 7.46 osr 46.00 sr 21.00 spl 13.78 ndtw 32.82 sdtw 14.81 cls 32.82"
    assert capsys.readouterr().out.split() == logged.split()


def test_two_files_are_compared(run, tmp_path):
    better = save(tmp_path / "better.json", [WALKS[0], WALKS[0] | {"instr_id": "5_1"}])
    assert "low/sr" not in json.loads(run(WALKS, better, "--json").out)  # one path leaves nothing to redraw
    paths = enumerate([ITEM["path"], ["a", "b", "c"]])
    flat = [ITEM | {"instr_id": f"5_{number}", "path": path, "instructions": ["Go."]} for number, path in paths]
    save(tmp_path / "R2R/R2R_val_unseen.json", flat)
    scores = json.loads(run(WALKS, better, "--json").out)
    assert [scores[f"{field}/sr"] for field in ("a", "b", "difference", "low", "high")] == [50, 100, 50, 0, 100]
    assert scores["episodes"] == 2 and "pre_explored" not in scores and "a_std/sr" not in scores
    rows = [line.split() for line in run(WALKS, better).out.splitlines()]
    assert ["sr", "50.00", "100.00", "+50.00", "+0.00", "to", "+100.00"] in rows

    seeds = json.loads(run(WALKS, better, "--against", better, "--json").out)
    assert (seeds["a/sr"], seeds["b/sr"]) == (75, 100)
    subset = run(WALKS[1:], better, "--partial", "--json")
    assert json.loads(subset.out)["difference/sr"] == 100 and "1 of 2 ids" in subset.err


def test_pre_exploration_is_shown(run, tmp_path):
    marked = [WALKS[0] | {"pre_explored": True}, WALKS[1]]
    for options in ([], [save(tmp_path / "plain.json", WALKS)]):
        printed = run(marked, *options, "--json")
        assert json.loads(printed.out)["pre_explored"] == 1 and "Pre-explored: 1 of 2" in printed.err
    assert "walks.json" in printed.err and "plain.json" not in printed.err


def test_a_conversion_replaces_only_its_own_output(run, tmp_path, capsys):
    out = tmp_path / "out.json"
    run(WALKS, "--out", out), run(WALKS, "--out", out)
    out.write_text("[]")
    for precious in (
        out,
        tmp_path / "walks.json",
        tmp_path / "R2R/R2R_val_unseen.json",
        tmp_path / "R2R/R2R_test.json",
    ):
        before = precious.read_bytes()
        with pytest.raises(SystemExit, match="1"):
            run(WALKS, "--out", precious)
        assert "--overwrite" in capsys.readouterr().err and precious.read_bytes() == before
    run(WALKS, "--out", out, "--overwrite")
    assert len(load(out)) == 2


def test_a_whole_run_is_scored_on_a_subset(run, tmp_path):
    subset = save(tmp_path / "subset.json", [ITEM | {"instructions": ["Go."]}])
    printed = run(WALKS, "--split", subset, "--partial", "--json")
    assert json.loads(printed.out)["sr"] == 100 and "Left out 1 of the 2 walks" in printed.err


def test_navillms_own_shape_gets_the_scores_that_it_logged(real_root, capsys):
    main(
        [
            "score",
            str(real_root / "predictions/navillm/navillm_val_unseen_compact.json"),
            "--root",
            str(real_root),
            "--json",
        ]
    )
    scores = json.loads(capsys.readouterr().out)
    assert [scores[name] for name in ("tl", "ne", "sr", "spl")] == pytest.approx(
        [13.195483, 3.531116, 67.0924, 58.9815], abs=1e-4
    )
