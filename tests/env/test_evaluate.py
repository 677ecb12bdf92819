import json
import os
import signal
import subprocess
import sys

import pytest

from tests.cli.running import refusal, vlnkit
from tests.env.flat_root import write_flat
from tests.world.drawn import load, save
from vlnkit.env import STOP, Action, evaluate
from vlnkit.errors import InputError
from vlnkit.files.predictions import read_trajectories
from vlnkit.tasks import get_task, task_names


class Wanderer:
    """Stops after up to three moves, and breaks down at its ``patience``-th call."""

    def __init__(self, patience=1000):
        self.patience, self.stopped = patience, []

    def __call__(self, seen):
        if (patience := self.patience - 1) == 0:
            raise RuntimeError("Out of credit.")
        self.patience = patience
        self.stopped += [one.key for one in seen if one.step == one.key % 4]
        return [Action(STOP if one.step == one.key % 4 else 0, note=f"step {one.step}") for one in seen]


def test_the_file_scores_as_the_run_did_and_keeps_its_notes(demo_root, tmp_path, capsys):
    result = evaluate(Wanderer(), demo_root, split="train", batch_size=5, out=tmp_path / "walks.json")
    vlnkit("score", tmp_path / "walks.json", "--root", demo_root, "--split", "train", "--json")
    assert json.loads(capsys.readouterr().out) == result.scores and result.scores["episodes"] == 36
    for walk in read_trajectories(tmp_path / "walks.json", result.episodes):
        assert walk.notes == [f"step {step}" for step in range(len(walk.viewpoints))]
    assert [file.name for file in tmp_path.iterdir()] == ["walks.json"]


@pytest.mark.parametrize("task", task_names(installed=False))
def test_shortest_succeeds_on_every_task(demo_root, tmp_path, capsys, task):
    common = ["--root", demo_root, "--task", task, "--json"]
    vlnkit("evaluate", "shortest", *common, "--out", tmp_path / "walks.json")
    vlnkit("score", tmp_path / "walks.json", *common)
    ran, scored = map(json.loads, capsys.readouterr().out.splitlines())
    assert ran == scored and ran["sr"] == 100 and ran["spl"] == pytest.approx(100)
    assert ran.get("rgs") == (100 if get_task(task).has_boxes else None) and "det_sr" not in ran


def test_what_was_not_measured_is_absent(demo_root, tmp_path):
    assert "rgs" not in evaluate(Wanderer(), demo_root, "reverie").scores
    assert evaluate("random", demo_root, split="test", out=tmp_path / "test.json").scores == {"episodes": 12}
    assert len(load(tmp_path / "test.json")) == 12


def test_subsets_and_batches_leave_each_random_walk_the_same(demo_root):
    whole = evaluate("random", demo_root, split="train").trajectories
    drawn = evaluate("random", demo_root, split="train", episodes=7, batch_size=2).trajectories
    assert len(drawn) == 7 and all(walk in whole for walk in drawn) and drawn != whole[:7]
    assert evaluate("random", demo_root, split="train", episodes=[whole[3].instr_id]).trajectories == [whole[3]]
    assert evaluate("random", demo_root, split="train", seed=1).trajectories != whole


def test_after_an_exception_no_finished_episode_runs_twice(demo_root, tmp_path):
    first, second, settings = Wanderer(patience=7), Wanderer(), {"split": "train", "out": tmp_path / "walks.json"}
    with pytest.raises(RuntimeError, match="Out of credit"):
        evaluate(first, demo_root, batch_size=8, **settings)
    assert len(first.stopped) == 12 and not settings["out"].exists()  # a whole batch, and half of the next
    resumed = evaluate(second, demo_root, batch_size=3, **settings)
    assert sorted(first.stopped + second.stopped) == list(range(36))
    evaluate(Wanderer(), demo_root, split="train", out=tmp_path / "whole.json")
    assert load(settings["out"]) == load(tmp_path / "whole.json") and resumed.scores["episodes"] == 36


POLICY = """
import os, signal
from vlnkit.env import STOP

def walk(seen):
    if seen[0].key == 6 and not os.path.exists("killed"):
        open("killed", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    print(*seen.keys, flush=True)
    return [STOP] * len(seen)
"""


def test_the_command_goes_on_after_a_kill(demo_root, tmp_path):
    (tmp_path / "mine.py").write_text(POLICY)
    command = [sys.executable, "-m", "vlnkit", "evaluate", "mine.walk", "--root", demo_root, "--batch-size=3"]
    paths = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    killed, resumed = (
        subprocess.run([*command, "--out=walks.json"], cwd=tmp_path, env=os.environ | paths, capture_output=True)
        for _ in range(2)
    )
    assert (killed.returncode, killed.stdout) == (-signal.SIGKILL, b"0 1 2\n3 4 5\n")
    assert resumed.stdout.startswith(b"6 7 8\n9 10 11\nepisodes") and len(load(tmp_path / "walks.json")) == 12
    assert not [*tmp_path.glob("walks.json.*"), *tmp_path.glob(".*")]


def test_a_run_resumes_only_as_it_began(tmp_path):
    root, out = write_flat(tmp_path / "root", "abc", "bc", "eb"), tmp_path / "walks.json"
    with pytest.raises(RuntimeError):
        evaluate(Wanderer(patience=2), root, split="split.json", out=out)

    def refused(cause, policy=None, **changes):
        with pytest.raises(InputError, match=f"was begun with {cause}"):
            evaluate(policy or Wanderer(), root, **{"split": "split.json", "out": out} | changes)

    refused("the policy's function", "random")
    for name, value in {"step_limit": 3, "seed": 1, "episodes": 2, "captions": False, "task": "r4r"}.items():
        refused(name, **{name: value})
    for cause, name, word in (("episodes", "split.json", "Walk"), ("captions", "captions/flat.json", "view")):
        original = (root / name).read_text()
        (root / name).write_text(original.replace(word, "other"))
        refused(cause)
        (root / name).write_text(original)
    moved = root.rename(tmp_path / "moved")
    assert evaluate(Wanderer(), moved, split="split.json", out=out).scores["episodes"] == 3


def test_a_second_live_run_is_refused_and_disturbs_nothing(demo_root, tmp_path):
    def policy(seen):
        with pytest.raises(InputError, match="Another job"):
            evaluate("random", demo_root, out=tmp_path / "walks.json")
        return [STOP] * len(seen)

    assert evaluate(policy, demo_root, batch_size=6, out=tmp_path / "walks.json").scores["tl"] == 0


def test_no_file_is_replaced_unless_asked(demo_root, tmp_path, capsys):
    out = save(tmp_path / "walks.json", "precious")
    assert "--overwrite" in refusal(capsys, "evaluate", "random", "--root", demo_root, "--out", out)
    assert load(out) == "precious"
    vlnkit("evaluate", "random", "--root", demo_root, "--out", out, "--overwrite")
    assert len(load(out)) == 12


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["wander"], "no built-in policy"),
        (["nowhere.walk"], "Cannot import"),
        (["math.pi"], "not a policy"),
        (["random", "--episodes=13"], "has 12 episodes"),
        (["random", "--model=x"], "--model applies only"),
        (["random", "--pictures=x"], "--pictures applies only"),
        (["prompted"], "needs --model"),
        (["prompted", "--model=x", "--retries=2"], "--retries applies only with --address"),
    ],
)
def test_the_command_refuses_what_it_cannot_apply(demo_root, tmp_path, capsys, arguments, message):
    with pytest.raises(SystemExit):
        vlnkit("evaluate", *arguments, "--root", demo_root, "--out", tmp_path / "walks.json")
    assert message in capsys.readouterr().err and not any(tmp_path.iterdir())


def test_shortest_walks_as_the_simulators_own_shortest_agent(real_root):
    result = evaluate("shortest", real_root, captions=False)
    published = read_trajectories(real_root / "predictions/shortest/val_unseen_shortest_agent.json", result.episodes)
    assert [walk.viewpoints for walk in result.trajectories] == [walk.viewpoints for walk in published]
