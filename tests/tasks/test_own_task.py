"""A task from outside vlnkit: in a file beside the user, or in an installed package."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.agent.small import small_settings
from tests.cli.running import vlnkit
from tests.world.drawn import flat, save
from vlnkit import InputError, TaskDataModule
from vlnkit.tasks import Task, get_task, register, registry, task_names
from vlnkit.world import Episode, Item, Trajectory

EXAMPLE = Path(__file__).parents[2] / "examples/round_trip.py"


@pytest.fixture(autouse=True)
def beside_the_example(tmp_path, monkeypatch):
    shutil.copy(EXAMPLE, tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_tasks", dict(registry._tasks))
    yield
    sys.modules.pop("round_trip", None)


def test_the_example_fits_predicts_scores_shows_and_checks(demo_root, capsys):
    assert len(EXAMPLE.read_text().splitlines()) < 60
    data = {"root": str(demo_root), "view_features": "views.hdf5", "feature_size": 16, "val_splits": ["val_seen"]}
    recipe = {"model": {"class_path": "vlnkit.WPCLAgent", **small_settings(demo_root, alpha=0)}, "data": data}
    own = "--data", "round_trip.RoundTripDataModule"
    vlnkit(
        "fit",
        "--config",
        save(Path("trip.yaml"), recipe | {"data": data | {"class_path": own[1]}}),
        "--trainer.max_steps=2",
    )
    vlnkit("predict", "--ckpt_path", "runs/trip/best.ckpt", *own, "--split", "val_seen", "--out", "walks.json")
    assert "turned" in capsys.readouterr().err

    about = "--root", demo_root, "--task", "round_trip.RoundTrip", "--split", "val_seen"
    vlnkit("score", "walks.json", *about, "--json")
    assert list(json.loads(capsys.readouterr().out)) == ["episodes", "tl", "ne", "turned", "sr", "ndtw"]
    vlnkit("show", "walks.json", *about)
    assert "RoundTrip val_seen" in Path("report.html").read_text()
    vlnkit("check", demo_root, "--task", "round_trip.RoundTrip")
    assert "round-trip (train val_seen val_unseen)" in " ".join(capsys.readouterr().out.split())


def test_an_installed_package_offers_a_task_through_an_entry_point(demo_root, tmp_path):
    (info := tmp_path / "trips-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: trips\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[vlnkit.tasks]\nround-trip = round_trip:RoundTrip\n")
    assert task_names()[-1] == "round-trip" and "round_trip" not in sys.modules
    assert len(TaskDataModule(demo_root, "views.hdf5", task="round-trip").batch("train")) == 36

    episode = Episode("1_0", Item("round-trip", "1", "flat", tuple("abcba"), 0))
    scores = [get_task("round-trip").score(Trajectory("1_0", list(walk)), episode, flat()) for walk in ("abcba", "aba")]
    assert [(one["turned"], one["sr"]) for one in scores] == [(100, 100), (0, 0)]


def test_a_name_never_imports_and_never_replaces_a_task():
    with pytest.raises(InputError, match=r"There is no task 'round_trip\.RoundTrip'\. Choose from r2r,"):
        get_task("round_trip.RoundTrip")
    assert "round_trip" not in sys.modules
    with pytest.raises(InputError, match="r2r is registered already"):
        register(type("Mine", (Task,), {"name": "r2r"}))
