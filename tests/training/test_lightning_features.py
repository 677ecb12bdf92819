"""Lightning's usual flags and callbacks work on both models, or are refused."""

import pytest
import torch
from lightning.pytorch import callbacks
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner

from tests.agent.small import assert_same_weights, quiet_trainer, small_data
from tests.training.short_runs import At, History, fit, follower, speaker, stored
from vlnkit import InputError
from vlnkit.training.run_folder import RunFolder

both_models = pytest.mark.parametrize("make", [follower, speaker])
QUICK = {"limit_val_batches": 0}


@both_models
def test_debugging_flags_and_monitors_work_together(demo_root, tmp_path, make):
    flags = {"overfit_batches": 2, "accumulate_grad_batches": 2, "max_steps": 2, "num_sanity_val_steps": 1}
    flags |= {"profiler": "simple", "log_every_n_steps": 1, "logger": CSVLogger(tmp_path, "logs")}
    fit(demo_root, tmp_path, seen := History(), callbacks.LearningRateMonitor(), module=make(demo_root), **flags)
    assert seen.episodes[:2] == seen.episodes[2:] and seen.episodes[0] != seen.episodes[1]
    assert "lr-AdamW" in (tmp_path / "logs/version_0/metrics.csv").read_text()
    assert "batch_size: 1" in (tmp_path / "logs/version_0/hparams.yaml").read_text()


@pytest.mark.parametrize(
    "flags",
    [
        {"max_steps": -1, "max_epochs": 1, "limit_train_batches": 2, "check_val_every_n_epoch": 5},
        {"max_steps": 2, "val_check_interval": "00:01:00:00"},
    ],
)
def test_the_last_step_is_validated_however_the_run_is_measured(demo_root, tmp_path, flags):
    fit(demo_root, tmp_path, **flags)
    assert RunFolder(tmp_path).read("best").step == 2


@pytest.mark.parametrize("kind", ["speaker", "frozen text"])
def test_weight_averaging_saves_the_mean_and_resumes(demo_root, tiny_bert, tmp_path, kind):
    def run(folder, *watchers, **flags):
        module = speaker(demo_root) if kind == "speaker" else follower(demo_root, text_model=tiny_bert)
        fit(demo_root, tmp_path / folder, callbacks.WeightAveraging(), *watchers, module=module, **flags)
        return stored(tmp_path / folder / "last.ckpt")["state_dict"]

    def note(trainer, module):
        steps.append({name: weight.clone() for name, weight in module.state_dict().items()})

    steps = []
    unbroken = run("unbroken", *(At("on_train_batch_end", step, note) for step in range(1, 5)))
    torch.testing.assert_close(dict(unbroken), {name: sum(step[name] for step in steps) / 4 for name in steps[0]})
    run("broken", max_steps=2)
    assert_same_weights(run("broken", resume="last.ckpt"), unbroken)


def test_the_finders_rate_is_the_one_that_trains(demo_root, tmp_path):
    finder = callbacks.LearningRateFinder(num_training_steps=13)
    fit(demo_root, tmp_path, finder, seen := History(), max_steps=2, **QUICK)
    assert seen.rates == [finder.optimal_lr.suggestion()] * 2 != [0.01] * 2
    with pytest.raises(InputError, match="Resume without it"):
        fit(demo_root, tmp_path, finder, resume="last.ckpt")

    data, trainer = small_data(demo_root, batch_size=1), quiet_trainer(tmp_path, max_steps=1, **QUICK)
    found = Tuner(trainer).scale_batch_size(follower(demo_root), datamodule=data, max_trials=1, steps_per_trial=1)
    assert data.batch_size == data.hparams.batch_size == found > 1


@both_models
def test_what_cannot_work_is_refused(demo_root, tmp_path, make):
    with pytest.raises(InputError, match="bf16-mixed"):
        fit(demo_root, tmp_path, module=make(demo_root), precision="bf16-true")
    with pytest.raises(InputError, match="Use WeightAveraging"):
        swa = callbacks.StochasticWeightAveraging(0.1, swa_epoch_start=1)
        fit(demo_root, tmp_path, swa, module=make(demo_root))
