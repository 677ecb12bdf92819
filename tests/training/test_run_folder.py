"""A run owns its folder, and loses no better or later checkpoint."""

import shutil
import signal

import pytest
import torch
from lightning import Callback
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger

from tests.agent.small import assert_same_weights, quiet_trainer, small_data
from tests.training.short_runs import At, fit, follower, speaker, stored
from vlnkit import InputError
from vlnkit.training.callbacks import KeepCheckpoints, WritePredictions
from vlnkit.training.run_folder import RunFolder

EACH_STEP = {"val_check_interval": 1, "limit_val_batches": 1, "data": {"eval_batch_size": 1}}


class Scripted(Callback):
    """Logs the scores of a made-up run."""

    def __init__(self, *scores):
        self.scores = scores

    def on_validation_epoch_end(self, trainer, module):
        module.log("val_unseen/made_up", float(self.scores[trainer.global_step - 1]))


def scripted(root, folder, *scores, mode=None, **flags):
    keep = KeepCheckpoints("val_unseen/made_up", mode=mode)
    each = ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1, enable_version_counter=False)
    logger = CSVLogger(folder, "logs")
    flags = EACH_STEP | {"max_steps": len(scores), "logger": logger, "log_every_n_steps": 1} | flags
    return fit(root, folder, Scripted(*scores), each, keep=keep, **flags)


def best_and_last(folder):
    best, last = map(RunFolder(folder).read, ("best", "last"))
    return best and (best.step, best.score), last and last.step


def test_resuming_an_earlier_checkpoint_keeps_the_better_and_the_later_one(demo_root, tmp_path):
    scripted(demo_root, tmp_path, 5, 1, 34, 2)
    scripted(demo_root, tmp_path, 5, 10, resume="step=1.ckpt")
    assert best_and_last(tmp_path) == ((3, 34), 2)
    assert best_and_last(tmp_path / "previous-1") == (None, 4)
    assert (tmp_path / "previous-1/logs/version_0/metrics.csv").is_file()

    scripted(demo_root, tmp_path, 5, 10, 35, resume="last.ckpt")
    assert best_and_last(tmp_path) == ((3, 35), 3)
    assert not (tmp_path / "previous-2").exists()


@pytest.mark.parametrize(
    "change", [{"limit_val_batches": 2}, {"mode": "min"}, {"data": {"val_splits": ["other/val_unseen.json"]}}]
)
def test_scores_that_were_measured_differently_are_not_compared(own_root, tmp_path, change):
    (own_root / "other").mkdir()
    shutil.copy(own_root / "R2R/R2R_val_seen.json", own_root / "other/val_unseen.json")
    scripted(own_root, tmp_path, 34)
    change = change | {"data": EACH_STEP["data"] | change.get("data", {})}
    scripted(own_root, tmp_path, 34, 10, resume="last.ckpt", **change)
    assert best_and_last(tmp_path) == ((2, 10), 2)
    assert best_and_last(tmp_path / "previous-1") == ((1, 34), None)


def test_a_new_run_moves_the_old_one_aside_with_its_logs_and_clears_leftovers(demo_root, tmp_path):
    scripted(demo_root, tmp_path, 34)
    scripted(demo_root, tmp_path, 34, 1, resume="last.ckpt")
    (tmp_path / ".best-generator.ckpt.partial-x1").mkdir()
    fit(demo_root, tmp_path, fast_dev_run=True)
    assert not (tmp_path / "previous-1").exists()

    scripted(demo_root, tmp_path, 2)
    assert (best_and_last(tmp_path), best_and_last(tmp_path / "previous-1")) == (((1, 2), 1), ((1, 34), 2))
    logs = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("version_*")}
    assert logs == {"previous-1/logs/version_0", "previous-1/logs/version_1", "logs/version_2"}
    assert not list(tmp_path.glob(".*"))


def test_a_best_checkpoint_that_says_only_its_score_is_still_to_be_beaten(demo_root, tmp_path):
    scripted(demo_root, tmp_path, 34)
    checkpoint = stored(tmp_path / "best.ckpt")  # as vlnkit first wrote them
    checkpoint["callbacks"]["KeepCheckpoints"] = {"best": {"best": 34.0}}
    checkpoint["vlnkit"]["options"] = {
        "data": {"class_path": "vlnkit.R2RDataModule", "init_args": {"val_splits": ["val_unseen"]}}
    }
    torch.save(checkpoint, tmp_path / "best.ckpt")
    scripted(demo_root, tmp_path, 34, 10, resume="best.ckpt")
    assert best_and_last(tmp_path) == ((1, 34), 2)
    scripted(demo_root, tmp_path, 1)
    assert {path.name for path in tmp_path.glob("previous-1/logs/*")} == {"version_0", "version_1"}


def test_an_error_is_best_when_it_is_lowest(demo_root, tmp_path):
    errors = []

    class Watch(Callback):
        def on_validation_end(self, trainer, module):
            errors.append(trainer.callback_metrics["val_unseen/ne"].item())

    module, keep = follower(demo_root, learning_rate=0.1), KeepCheckpoints("val_unseen/ne")
    trainer = fit(demo_root, tmp_path, Watch(), module=module, keep=keep, val_check_interval=1)
    assert max(errors) > min(errors) == RunFolder(tmp_path).read("best").score
    assert trainer.validate(datamodule=trainer.datamodule, ckpt_path="best")[0]["val_unseen/ne"] == min(errors)


def test_a_second_live_run_is_refused_and_a_failed_one_frees_the_folder(demo_root, tmp_path):
    second = At("on_train_batch_start", 1, lambda *_: fit(demo_root, tmp_path))
    with pytest.raises(InputError, match="Another run is writing"):
        fit(demo_root, tmp_path, second, keep=KeepCheckpoints(every_n_steps=1))
    assert best_and_last(tmp_path) == (None, 1)
    assert fit(demo_root, tmp_path, resume="last.ckpt", max_steps=2).global_step == 2


def terminate(*_):
    signal.raise_signal(signal.SIGTERM)


@pytest.mark.parametrize(
    ("make", "hook", "step", "saved_step"),
    [
        (follower, "on_train_batch_start", 0, 1),  # with gradients half accumulated
        (follower, "on_validation_batch_start", 2, 2),
        (speaker, "on_train_batch_start", 2, 3),
    ],
)
def test_sigterm_saves_exits_with_143_and_resumes_as_the_unbroken_run(
    demo_root, tmp_path, make, hook, step, saved_step
):
    flags = {"accumulate_grad_batches": 2, "val_check_interval": 4, "check_val_every_n_epoch": None}
    unbroken = fit(demo_root, tmp_path / "unbroken", module=make(demo_root), **flags)
    with pytest.raises(SystemExit, match="143"):
        fit(demo_root, tmp_path, At(hook, step, terminate), module=make(demo_root), **flags)
    assert stored(tmp_path / "last.ckpt")["global_step"] == saved_step
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    resumed = fit(demo_root, tmp_path, module=make(demo_root), resume="last.ckpt", **flags)
    assert_same_weights(resumed.lightning_module.state_dict(), unbroken.lightning_module.state_dict())
    assert best_and_last(tmp_path) == best_and_last(tmp_path / "unbroken")


def test_a_kill_that_follows_sigterm_in_a_validation_loses_no_step(demo_root, tmp_path):
    def kill(*_):
        raise RuntimeError("killed")

    flags = {"val_check_interval": 2, "data": {"eval_batch_size": 6}}
    unbroken = fit(demo_root, tmp_path / "unbroken", **flags)
    signals = At("on_validation_batch_start", 2, terminate), At("on_validation_epoch_end", 2, kill)
    with pytest.raises(RuntimeError, match="killed"):
        fit(demo_root, tmp_path, *signals, **flags)
    resumed = fit(demo_root, tmp_path, resume="last.ckpt", **flags).lightning_module
    assert_same_weights(resumed.state_dict(), unbroken.lightning_module.state_dict())
    assert resumed.latest_scores == unbroken.lightning_module.latest_scores


def test_sigterm_also_saves_under_lightnings_own_checkpointing_and_ends_a_validation(demo_root, tmp_path):
    with pytest.raises(SystemExit, match="143"):
        fit(demo_root, tmp_path, At("on_train_batch_start", 1, terminate), keep=False)
    assert stored(tmp_path / "checkpoints/terminated-step=2.ckpt")["optimizer_states"]
    trainer = quiet_trainer(tmp_path, callbacks=[At("on_validation_batch_start", 0, terminate)])
    with pytest.raises(SystemExit, match="143"):
        trainer.validate(follower(demo_root), small_data(demo_root))


def test_under_slurm_only_a_requeued_job_resumes_unasked(demo_root, tmp_path, monkeypatch):
    for name, value in {"NTASKS": "1", "JOB_ID": "7", "PROCID": "0", "LOCALID": "0", "NODEID": "0"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    fit(demo_root, tmp_path, max_steps=2, limit_val_batches=0)
    shutil.copy(tmp_path / "last.ckpt", tmp_path / "hpc_ckpt_1.ckpt")

    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    with pytest.raises(InputError, match="a requeued SLURM job left"):
        quiet_trainer(tmp_path).validate(follower(demo_root), small_data(demo_root))
    monkeypatch.setenv("SLURM_JOB_ID", "8")
    with pytest.raises(InputError, match="a requeued SLURM job left"):
        fit(demo_root, tmp_path)

    monkeypatch.setenv("SLURM_JOB_ID", "7")
    fit(demo_root, tmp_path, At("on_train_batch_start", 0, lambda *_: pytest.fail("began anew")), limit_val_batches=0)
    assert {path.name for path in tmp_path.iterdir()} == {"last.ckpt", "requeued-1.ckpt"}


def test_predictions_replace_only_earlier_predictions(own_root, tmp_path):
    def predict(path, **options):
        trainer = quiet_trainer(tmp_path, callbacks=[WritePredictions(path, **options)])
        trainer.predict(follower(own_root), small_data(own_root, eval_batch_size=12))

    with pytest.raises(InputError, match="also an input"):
        predict(own_root / "R2R/R2R_test.json")
    torch.save({}, other := tmp_path / "other.json")
    with pytest.raises(InputError, match="already exists"):
        predict(other)
    predict(other, overwrite=True)
    predict(other)
    assert "trajectory" in other.read_text()
