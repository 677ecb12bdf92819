import csv
import os
import shutil
import signal
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

from tests.perception.counting import Counting, calls, run
from tests.perception.painted import on_pictures, vlnkit, write_home
from vlnkit import InputError, R2RDataModule
from vlnkit.files import FeatureStore
from vlnkit.jobs.journal import sole_job
from vlnkit.perception.images import ImageFolder
from vlnkit.perception.jobs import DECODERS, Job
from vlnkit.world import Houses

KILLED_RUN = """
import os, sys
from pathlib import Path
from tests.perception.counting import Counting, run
from vlnkit.jobs.journal import sole_job

class Dying(Counting):
    def __call__(self, views, place):
        if place[1] == "bath":
            os.kill(os.getpid(), int(sys.argv[2]))
        return super().__call__(views, place)

with sole_job(Path(sys.argv[1], "out")):
    run(Path(sys.argv[1]), Dying)
"""


class Stopping(Counting):
    def __call__(self, views, place):
        if place[1] == "bath":
            raise KeyboardInterrupt
        return super().__call__(views, place)


def test_a_killed_job_fails_and_resumes_with_nothing_lost_or_done_twice(home):
    command = [sys.executable, "-c", KILLED_RUN, home, str(signal.SIGTERM.value)]
    killed = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    assert killed.returncode == -signal.SIGTERM, killed.stderr
    assert [room for _, room in calls(home)] == ["hall", "kitchen"]
    with sole_job(home / "out"):
        resumed = run(home)
    assert [room for _, room in calls(home)] == ["hall", "kitchen", "bath"]
    assert resumed == run(home, out="whole")
    assert not list(home.glob(".*"))


@pytest.mark.parametrize("change", ["heading", "picture"])
def test_a_viewpoint_that_changed_between_two_parts_of_a_job_is_done_again(home, change):
    before = run(home, out="before")
    with pytest.raises(KeyboardInterrupt):
        run(home, Stopping)
    if change == "heading":
        rows = list(csv.DictReader((home / "home.csv").read_text().splitlines()))
        rows[0]["heading"] = str(float(rows[0]["heading"]) + 15)
        (home / "home.csv").write_text("\n".join([",".join(rows[0]), *(",".join(row.values()) for row in rows)]))
        vlnkit("house", home / "home.csv", "--root", home)
    else:
        shutil.copy(home / "scans/home/bath.png", home / "scans/home/hall.png")
    resumed = run(home)
    assert [room for _, room in calls(home)[5:]] == ["hall", "bath"]
    assert resumed == run(home, out="after") != before


def test_two_processes_share_the_work(home):
    shared = run(home, devices=2)
    processes, rooms = zip(*calls(home), strict=True)
    assert sorted(rooms) == ["bath", "hall", "kitchen"]
    assert len(set(processes) - {str(os.getpid())}) == 2
    assert shared == run(home, out="alone")


def test_bad_pictures_are_named_and_the_store_waits_until_they_are_mended(home, tiny_model, capsys):
    def extract(model="resnet", out="views"):
        on_pictures("features", home, "--backbone", tiny_model(model), "--out", home / out)

    extract(out="whole")
    saved = shutil.copytree(home / "scans", home / "saved")
    (home / "scans/home/hall.png").write_bytes((saved / "home/hall.png").read_bytes()[:200])
    (home / "scans/home/kitchen.png").unlink()
    with pytest.raises(SystemExit, match="1"):
        extract()
    message = capsys.readouterr().err.partition("error:")[2]
    assert "lacks 2 of 3" in message and "hall.png cannot be read" in message and "viewpoint kitchen" in message
    with pytest.raises(InputError, match=r"views\.unfinished is not finished"):
        R2RDataModule(home, "views").build_scenes()

    shutil.copytree(saved, home / "scans", dirs_exist_ok=True)
    with pytest.raises(SystemExit, match="1"):
        extract("vit")
    assert "was begun with backbone resnet, not vit" in capsys.readouterr().err
    extract()
    progress = capsys.readouterr().err
    assert "Resuming: 1 of 3" in progress
    np.testing.assert_array_equal(FeatureStore(home / "views").rows, FeatureStore(home / "whole").rows)
    assert not (home / "views.unfinished").exists()


@pytest.mark.parametrize(
    ("command", "option", "model"), [("features", "--backbone", "resnet"), ("objects", "--model", "detr")]
)
def test_a_finished_job_is_done_again_only_when_asked(home, tiny_model, capsys, command, option, model):
    arguments = [command, home, option, tiny_model(model), "--out", home / "out"]
    on_pictures(*arguments)
    with pytest.raises(SystemExit, match="1"):
        on_pictures(*arguments)
    assert "pass --overwrite" in capsys.readouterr().err
    written = (home / "out").stat().st_mtime_ns
    on_pictures(*arguments, "--overwrite", *(["--threshold", 0.1] if command == "objects" else []))
    assert (home / "out").stat().st_mtime_ns > written


def test_pictures_are_decoded_while_the_model_runs_and_only_a_few_are_held(tmp_path, monkeypatch):
    for number in range(8):
        write_home(tmp_path, f"house{number}")
    read, alive, held, model_runs = ImageFolder.read, weakref.WeakSet(), [], threading.Event()

    def slow_read(self, house, viewpoint):
        assert viewpoint == "hall" or model_runs.wait(30)  # it could not, if the model had to wait for the decoding
        alive.add(panorama := read(self, house, viewpoint))
        return panorama

    class Watching(Counting):
        def __call__(self, views, place):
            model_runs.set()
            held.append(len(alive))

    monkeypatch.setattr(ImageFolder, "read", slow_read)
    run(tmp_path, Watching)
    assert len(held) == 24 and max(held) <= DECODERS + 2


def test_a_damaged_result_is_named(home):
    with pytest.raises(KeyboardInterrupt):
        run(home, Stopping)
    next(home.glob("out.unfinished/home_hall-*.result")).write_bytes(b"")
    with pytest.raises(InputError, match=r"home_hall-\w+\.result is damaged"):
        run(home)


def test_the_houses_are_those_with_pictures(home, capsys):
    houses = Houses(home / "connectivity")
    assert Job.over(home / "scans/home", houses).images.read(houses["home"], "hall").height == 64
    shutil.rmtree(write_home(home, "shed") / "scans/shed")
    assert Job.over(home / "scans", houses).scans == ["home"]
    assert "Leaving out 1 of 2 houses" in capsys.readouterr().err
    with pytest.raises(InputError, match="no folder for shed"):
        Job.over(home / "scans", houses, ["home", "shed"])
    with pytest.raises(InputError, match="name that house with --houses"):
        Job.over(home / "scans/home", houses)
