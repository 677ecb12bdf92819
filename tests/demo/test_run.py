import json
import socket

import pytest

from tests.world.drawn import load, save
from vlnkit.cli.main import main


def test_the_demo_learns_offline_and_destroys_nothing(tmp_path, capsys, monkeypatch):
    connections = []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: connections.append(address) or pytest.fail())
    for name in ("run-1/notes.json", "metrics.json", "report.html"):
        save(tmp_path / name, "earlier")
    main(["demo", "--out", str(tmp_path)])
    assert not connections
    assert "Training the follower" in capsys.readouterr().err
    for name in ("run-1/notes.json", "run-2/previous-metrics.json", "run-2/previous-report.html"):
        assert load(tmp_path / name) == "earlier"

    metrics, run = load(tmp_path / "metrics.json"), tmp_path / "run-2"
    assert metrics["val_unseen/sr"] >= 70 and metrics["untrained/sr"] < 25
    assert metrics["val_unseen/cider"] > 3 and metrics["val_unseen/unique"] > 0.8
    for command, file in (("score", "trajectories.json"), ("score-instructions", "instructions.json")):
        main([command, str(run / file), "--root", str(run / "data"), "--json"])
        scores = json.loads(capsys.readouterr().out)
        del scores["episodes"]
        assert scores == pytest.approx({name: metrics[f"val_unseen/{name}"] for name in scores})

    files = [str(run / f"trajectories-{name}.json") for name in ("without", "with")]
    main(["score", *files, "--root", str(run / "data"), "--json"])
    compared = json.loads(capsys.readouterr().out)
    assert [compared[f"{field}/sr"] for field in ("a", "b", "low", "high")] == pytest.approx(
        [metrics[f"loop/{group}/sr"] for group in ("without", "with", "low", "high")]
    )
    generated = load(run / "generated.json")
    assert 200 < len(generated) == metrics["loop/instructions/follower"] < metrics["loop/instructions/spoken"]
    assert {item["scan"] for item in generated} <= {item["scan"] for item in load(run / "data/R2R/R2R_train.json")}
    assert load(run / "trajectories-with.json") != load(run / "trajectories-without.json")

    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"{metrics['val_unseen/sr']:.2f}" in report and f"{metrics['loop/difference/sr']:+.1f} points" in report
    assert load(run / "instructions.json")[0]["instructions"][0] in report
