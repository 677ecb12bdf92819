"""What the training commands keep, record and say."""

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.agent.small import small_settings
from tests.cli.running import refusal, vlnkit
from tests.training.short_runs import TINY, stored
from vlnkit.training.run_folder import RunFolder
from vlnkit.utils import progress

SLURM = {"NTASKS": 1, "JOB_ID": 7, "PROCID": 0, "LOCALID": 0, "NODEID": 0}


def recipe(root, path, data_class="vlnkit.R2RDataModule", **data):
    model = {"class_path": "vlnkit.WPCLAgent", "init_args": small_settings(root, **TINY, learning_rate=0.01)}
    data |= {"root": str(root), "view_features": "views.hdf5", "batch_size": 1, "eval_batch_size": 12}
    data = {"class_path": data_class, "init_args": {"feature_size": 16, "val_splits": ["val_unseen"]} | data}
    trainer = {"max_steps": 2, "accelerator": "cpu", "default_root_dir": str(path.parent / "run")}
    path.write_text(yaml.safe_dump({"model": model, "data": data, "trainer": trainer}))
    return path


def under_slurm(monkeypatch, **changes):
    for name, value in (SLURM | changes).items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))


@pytest.fixture(scope="module")
def finished(demo_root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    vlnkit("fit", "--config", recipe(demo_root, folder / "tiny.yaml"))
    return folder / "run"


@pytest.fixture(autouse=True)
def beside_a_run(finished, demo_root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(finished, "run")
    recipe(demo_root, Path("tiny.yaml"))


def test_a_log_file_gets_progress_the_best_score_and_a_next_command_that_runs(capsys, monkeypatch):
    monkeypatch.setattr(progress, "LINE_SECONDS", 1e-9)
    flags = ["--trainer.max_steps", 4, "--model.learning_rate", 0.5, "--seed_everything", 3]
    vlnkit("fit", "--ckpt_path", "run/last.ckpt", *flags, "--trainer.log_every_n_steps", 1)
    printed = capsys.readouterr().err
    logged = Path("run/logs/version_1/metrics.csv").read_text().splitlines()
    loss = float(dict(zip(logged[0].split(","), logged[1].split(","), strict=True))["train/loss"])
    assert re.search(rf"^Training: 3/4, loss {loss:.4g}, +[\d.]+(step/s|s/step), \S+ so far, \S+ left$", printed, re.M)
    assert "\nValidating: 1/1, " in printed and not set(printed) & {"\r", "\x1b"}
    best = RunFolder("run").read("best")
    assert f"best.ckpt, with val_unseen/spl {best.score:.4g} at step {best.step}." in printed

    config, checkpoint = yaml.safe_load(Path("run/logs/version_1/config.yaml").read_text()), stored("run/last.ckpt")
    assert config["model"]["class_path"] == "vlnkit.WPCLAgent"
    assert checkpoint["vlnkit"]["options"]["data"]["class_path"] == "vlnkit.R2RDataModule"
    assert config["trainer"].items() >= checkpoint["vlnkit"]["ran_on"].items() and config["trainer"]["precision"]
    assert config["model"]["init_args"]["learning_rate"] == checkpoint["optimizer_states"][0]["param_groups"][0]["lr"]
    assert config["seed_everything"] == checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"][0]["seed"] == 3

    vlnkit(*shlex.split(printed.splitlines()[-1])[1:])
    assert "Predicting: 1/1, " in capsys.readouterr().err
    assert len(json.loads(Path("run/predictions.json").read_text())) == 12


def test_predict_keeps_its_inputs_and_refuses_before_it_builds_a_model(demo_root, capsys):
    shutil.copy(demo_root / "R2R/R2R_val_unseen.json", "mine.json")
    before = {path: path.read_bytes() for path in map(Path, ("run/best.ckpt", "tiny.yaml", "mine.json"))}
    command = ["predict", "--config", "tiny.yaml", "--ckpt_path", "run/best.ckpt", "--split", "mine.json"]
    for path, content in before.items():
        assert "also an input" in refusal(capsys, *command, "--model.num_heads", 5, "--out", path)
        assert path.read_bytes() == content
    vlnkit(*command, "--out", "run/last.ckpt", "--overwrite")
    assert len(json.loads(Path("run/last.ckpt").read_text())) == 12


def test_a_busy_folder_and_settings_that_would_be_ignored_are_refused(capsys, monkeypatch):
    with RunFolder("run").claim():
        assert "Another run" in refusal(capsys, "fit", "--config", "tiny.yaml")
    assert not Path("run/logs/version_1").exists()
    reseeded = ["--ckpt_path", "run/last.ckpt", "--data.seed", 5, "--seed_everything", 6]
    assert "The data's own seed decides" in refusal(capsys, "fit", *reseeded)
    stopping = json.dumps({"class_path": "EarlyStopping", "init_args": {"monitor": "val_loss"}})
    for flags, message in [
        (["--new_features", "true"], "--init_from"),
        (["--trainer.precision", "16-mixed"], "bf16-mixed"),
        (["--trainer.callbacks", stopping], "`val_loss` which is not available"),
    ]:
        assert message in refusal(capsys, "fit", "--config", "tiny.yaml", *flags).splitlines()[-1]
    under_slurm(monkeypatch, NTASKS=4, NTASKS_PER_NODE=4, STEP_ID=0, STEP_NUM_TASKS=4)
    assert "The job has 4 tasks" in refusal(capsys, "validate", "--ckpt_path", "run/previous-1/last.ckpt")


def test_validate_runs_alone_in_a_job_that_reserved_several_tasks(capsys, monkeypatch):
    under_slurm(monkeypatch, NTASKS=4)
    vlnkit("validate", "--ckpt_path", "run/best.ckpt")
    assert "val_unseen/spl" in capsys.readouterr().out


def test_a_new_job_starts_anew_and_a_requeued_one_goes_on(monkeypatch):
    shutil.copy("run/last.ckpt", "run/hpc_ckpt_1.ckpt")
    under_slurm(monkeypatch)
    vlnkit("fit", "--config", "tiny.yaml", "--trainer.max_steps", 1)
    assert (stored("run/last.ckpt")["global_step"], stored("run/previous-1/requeued-1.ckpt")["global_step"]) == (1, 2)

    under_slurm(monkeypatch, RESTART_COUNT=1)
    vlnkit("fit", "--config", "tiny.yaml")
    assert yaml.safe_load(Path("run/logs/version_2/config.yaml").read_text())["ckpt_path"] == "run/last.ckpt"
    vlnkit("fit", "--config", "tiny.yaml", "--trainer.max_steps", 1, "--overwrite")  # the script's next command
    assert stored("run/last.ckpt")["global_step"] == 1 and not Path("run/previous-2").exists()


TWO_PROCESSES = """
import os, signal
from lightning import Callback
from vlnkit.cli.main import main

class Terminate(Callback):
    def on_train_batch_start(self, trainer, *args):
        if trainer.global_step == 1 and trainer.global_rank == 1 and not trainer.ckpt_path:
            signal.raise_signal(signal.SIGTERM)

if __name__ == "__main__":
    two = ["--trainer.devices", "2", "--trainer.strategy", "ddp", "--trainer.accelerator", "cpu"]
    try:
        main(["fit", "--config", "mix.yaml", *two, "--trainer.max_steps=3", "--model.step_limit=12",
              "--trainer.callbacks=__main__.Terminate"])
    except SystemExit as stop:
        main(["fit", "--ckpt_path", "run/last.ckpt", "--trust"])
        main(["predict", "--ckpt_path", "run/best.ckpt", "--split", "val_unseen", "--out", "two.json", *two])
        raise stop
"""


def test_two_processes_stop_together_and_a_mix_is_selected_and_written_by_task(demo_root, capsys):
    recipe(demo_root, Path("mix.yaml"), "vlnkit.MultiTaskDataModule", tasks=["r2r", "r4r"])
    Path("two.py").write_text(TWO_PROCESSES)
    done = subprocess.run([sys.executable, "two.py"], capture_output=True, text=True, timeout=600)
    assert done.returncode == 128 + signal.SIGTERM, done.stderr
    assert done.stderr.count("SIGTERM ends the run at step 2") == 1

    scores = []
    for task, name in (("r2r", "spl"), ("r4r", "ndtw")):
        vlnkit("score", f"two.{task}.json", "--root", demo_root, "--task", task, "--json")
        scores.append(json.loads(capsys.readouterr().out)[name])
    best = RunFolder("run").read("best")
    assert scores[0] != scores[1] and (best.step, best.score) == (3, pytest.approx(sum(scores) / 2))

    vlnkit("predict", "--ckpt_path", "run/best.ckpt", "--split", "r4r/val_unseen", "--out", "one.json")
    assert Path("one.json").read_text() == Path("two.r4r.json").read_text()


def test_a_recipes_idle_setting_is_left_out_and_the_users_own_is_refused(demo_root, tmp_path, capsys):
    data = ["--data.root", demo_root, "--data.view_features=views.hdf5", "--data.feature_size=16"]
    model = ["--model.feature_size=16", "--model.text_model=null", "--model.tokenizer", demo_root / "tokenizer"]
    short = ["--trainer.max_steps=1", "--trainer.limit_val_batches=0", "--trainer.default_root_dir", tmp_path]
    vlnkit(*(command := ["fit", "--config=r2r-captions", *data, *model, *short]))
    assert "Leaving out the recipe's aligned_start" in capsys.readouterr().err
    recorded = yaml.safe_load((tmp_path / "logs/version_0/config.yaml").read_text())["model"]["init_args"]
    assert (recorded["aligned_start"], recorded["text_dropout"]) == (False, 0)
    assert "text_dropout is 0.2, but it does nothing" in refusal(capsys, *command, "--model.text_dropout=0.2")
