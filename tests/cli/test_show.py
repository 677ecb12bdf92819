import base64
import io
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.cli.running import refusal
from tests.perception.painted import PLAN, colour, panorama_rays, save_picture, unit
from tests.viz.walks import DECISIONS, OURS, data_of, show, write_root, write_walks
from tests.world.drawn import save
from vlnkit.cli.main import main
from vlnkit.files import DataRoot
from vlnkit.files.predictions import write_trajectories
from vlnkit.world import Trajectory
from vlnkit.world.episode import episodes_of


@pytest.mark.parametrize(("task", "split"), [("reverie", "val_unseen"), ("soon", "val_unseen_house")])
def test_objects_decide_the_outcome_and_scores_are_those_of_score(demo_root, tmp_path, capsys, task, split):
    root = DataRoot(demo_root, task)
    episodes = episodes_of(root.items(split))
    walks = [Trajectory(episode.instr_id, list(episode.item.path)) for episode in episodes]
    target, goal = episodes[0].item.target, episodes[0].item.path[-1]
    walks[0].object_id, walks[0].object_direction = target.id, target.boxes[goal].center if target.boxes else None
    write_trajectories(tmp_path / "walks.json", walks, episodes, root.houses)
    arguments = [str(tmp_path / "walks.json"), "--root", str(demo_root), "--task", task]
    main(["show", *arguments, "--out", str(tmp_path / "report.html")])
    main(["score", *arguments, "--json"])
    data, scores = data_of(tmp_path / "report.html"), json.loads(capsys.readouterr().out)
    assert [float(cell) for cell in data["tables"][0]["rows"][0][1:]] == pytest.approx([*scores.values()], abs=0.005)
    right, wrong, *_ = data["runs"][0]["walks"]
    assert (right["outcome"], wrong["outcome"], wrong["object"]) == ("success", "nothing", None)
    assert right["object"].startswith(f"Chose {target.name} (" if task == "reverie" else "Pointed to heading")
    assert len(data["episodes"][0]["goals"]) == len(target.viewpoints)


def test_a_real_file_has_its_published_scores_without_torch(real_root, tmp_path):
    walks, out = real_root / "predictions/navgpt/submit_R2R_val_unseen_instr.json", tmp_path / "report.html"
    script = "import sys; from vlnkit.cli.main import main; main(); sys.exit('torch' in sys.modules)"
    arguments = ["show", walks, "--root", real_root, "--partial", "--out", out]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
    logged = ["100", "18.35", "7.46", "46.00", "21.00", "13.78", "32.82", "14.81", "32.82"]  # by NavGPT's own code
    assert data_of(out)["tables"][0]["rows"] == [[walks.name, *logged]]


def test_only_the_captions_of_passed_viewpoints_are_kept(tmp_path, capsys):
    def captioned(*options):
        viewpoints = data_of(show(tmp_path, walks, *options))["houses"][0]["viewpoints"]
        return "".join(viewpoint["id"] for viewpoint in viewpoints if viewpoint["captions"])

    walks = write_walks(write_root(tmp_path) / "ours.json", OURS)
    assert (captioned(), captioned("--no-captions")) == ("abce", "")
    (tmp_path / "captions/flat.json").rename(tmp_path / "captions/other.json")
    assert captioned() == ""
    assert "no captions for 4 viewpoints, in flat" in capsys.readouterr().err


def test_panoramas_face_the_right_way_and_stop_at_their_limit(tmp_path, capsys):
    def pictures(*options):
        viewpoints = data_of(show(tmp_path, walks, "--pictures", "scans", *options))["houses"][0]["viewpoints"]
        return {viewpoint["id"]: viewpoint["picture"] for viewpoint in viewpoints if viewpoint["picture"]}

    (tmp_path / "home.csv").write_text(PLAN)
    main(["house", str(tmp_path / "home.csv"), "--root", str(tmp_path)])
    item = {"path_id": 1, "scan": "home", "path": ["bath", "hall"], "heading": 0, "instructions": ["Go."]}
    save(tmp_path / "R2R/R2R_val_unseen.json", [item])
    walks = write_walks(tmp_path / "ours.json", {"1_0": ["bath", "hall", "kitchen"]})
    (tmp_path / "scans").mkdir()
    with pytest.raises(SystemExit, match="1"):
        pictures()
    assert "has no picture of viewpoint bath" in capsys.readouterr().err

    for room, heading in {"bath": 215, "kitchen": 90}.items():
        save_picture(tmp_path / f"scans/home/{room}.png", colour(panorama_rays(heading)))
    found = pictures()
    assert [*found] == ["kitchen", "bath"] and "1 viewpoints have no picture" in capsys.readouterr().err
    strip = np.asarray(Image.open(io.BytesIO(base64.b64decode(found["bath"].partition(",")[2]))), int)
    headings = (np.arange(strip.shape[1]) + 0.5) * 360 / strip.shape[1] - 15
    assert np.abs(strip[len(strip) // 2] - colour(unit(headings, 0))).mean() < 3
    assert [*pictures("--picture-limit", 1.5 * len(found["bath"]) / 1e6)] == ["bath"]
    assert "so 1 later viewpoints have none" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("first", "options", "message"),
    [
        ({"trajectory": ["a", "c"]}, [], "ours.json: Episode 1_0 steps from a to c, but no edge"),
        ({"decisions": DECISIONS[::-1]}, [], "ours.json: Episode 1_0, decision 2 is at b"),
        ({"decisions": [DECISIONS[0] | {"stop": -2.3}]}, [], "not logits"),
        ({"decisions": [DECISIONS[0] | {"moves": {"x": 1}}]}, [], "decision 1: House flat has no viewpoint x"),
        ({}, ["ours.json"], "given twice"),
        ({}, ["--out", "ours.json"], "--out must be an .html file"),
        ({}, ["--captions", "elsewhere"], "Cannot find the captions"),
        ({}, ["--picture-limit", "nan"], "must be above 0"),
    ],
)
def test_a_mistake_is_explained_and_leaves_the_earlier_page(tmp_path, capsys, monkeypatch, first, options, message):
    monkeypatch.chdir(write_root(tmp_path))
    (tmp_path / "report.html").write_text("earlier")
    with pytest.raises(SystemExit, match=r"[12]"):
        show(tmp_path, write_walks(tmp_path / "ours.json", OURS, **first), *options, "--overwrite")
    assert message in capsys.readouterr().err
    assert (tmp_path / "report.html").read_text() == "earlier"


def test_only_its_own_earlier_page_is_replaced_unasked(tmp_path, capsys):
    walks = write_walks(write_root(tmp_path) / "ours.json", OURS)
    page = show(tmp_path, walks)
    assert len(data_of(show(tmp_path, write_walks(walks, {"1_0": "ab"}), "--partial"))["episodes"]) == 1
    page.write_text("edited")
    # Neither the root nor the file is read first.
    assert "already exists" in refusal(capsys, "show", "absent.json", "--root", "nowhere", "--out", page)
    assert page.read_text() == "edited"
    assert len(data_of(show(tmp_path, walks, "--partial", "--overwrite"))["episodes"]) == 1

    odd = write_walks(tmp_path / "walks.html", OURS)
    assert "also an input" in refusal(capsys, "show", odd, "--root", tmp_path, "--out", odd)
