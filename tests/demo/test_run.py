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

    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert report.count("<svg") == 12
    assert f"{metrics['val_unseen/sr']:.2f}" in report
    assert load(run / "instructions.json")[0]["instructions"][0] in report
