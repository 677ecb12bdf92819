import shutil
from dataclasses import replace

import h5py
import pytest
import torch
from lightning import Callback

from tests.agent.small import CAPTION_STYLE, assert_same_weights, assert_trains, quiet_trainer, small_agent, small_data
from vlnkit import InputError, WPCLAgent
from vlnkit.training.callbacks import KeepCheckpoints

TERMS = ("loss", "sap", "pid", "og", "pcon")


def test_the_objective_weighs_each_logged_term(demo_root, tmp_path):
    agent, trainer = small_agent(demo_root, "reverie", gamma=0.2), quiet_trainer(tmp_path, max_steps=1)
    trainer.fit(agent, small_data(demo_root, "reverie"))
    loss, sap, pid, og, pcon = (trainer.callback_metrics[f"train/{name}"] for name in TERMS)
    assert min(sap, pid, og, pcon) > 0
    assert loss == pytest.approx(0.2 * sap + pid + og + 0.5 * pcon)


@pytest.mark.parametrize("task", ["r2r", "reverie", "soon"])
def test_every_parameter_gets_a_gradient(demo_root, task):
    agent = small_agent(demo_root, task).train()
    sum(agent.losses(small_data(demo_root, task).batch("train")[::3]).values()).backward()
    assert [name for name, parameter in agent.named_parameters() if parameter.grad is None] == []


def test_it_learns_the_paths_that_it_trains_on(demo_root, tmp_path):
    settings = {"local_layers": 0, "dropout": 0.0, "feature_dropout": 0.0, "learning_rate": 0.01, "alpha": 0.0}
    agent, data = small_agent(demo_root, **CAPTION_STYLE, **settings), small_data(demo_root, val_splits=["train"])
    trainer = quiet_trainer(tmp_path, max_steps=90, check_val_every_n_epoch=1000)
    before = trainer.validate(agent, data, verbose=False)[0]["train/spl"]
    trainer.fit(agent, data)
    assert trainer.callback_metrics["train/spl"] > max(60, before + 30)


def test_goals_that_show_no_object_keep_losses_finite_and_still_count(own_root, tmp_path):
    data = small_data(own_root, "reverie", object_features="few.hdf5")
    shutil.copy(own_root / "objects.hdf5", own_root / "few.hdf5")
    with h5py.File(own_root / "few.hdf5", "a") as file:
        kept = {key.partition("_")[0]: key for key in file}  # one viewpoint in each house, which shows no target
        for key in list(file):
            file[key].attrs["obj_ids"] = ["other"] * len(file[key])
            if key not in kept.values():
                del file[key]
    agent, trainer = small_agent(own_root, "reverie"), quiet_trainer(tmp_path, max_steps=2)
    trainer.fit(agent, data)
    scores = trainer.callback_metrics
    assert (scores["train/og"], scores["val_unseen/episodes"]) == (0, 12)
    assert all(parameter.isfinite().all() for parameter in agent.parameters())


class Kill(Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_start(self, trainer, *args):
        if trainer.global_step == self.step:
            raise RuntimeError("killed")


@pytest.mark.parametrize(
    ("task", "killed_at", "accumulate"), [("r2r", 2, 1), ("r2r", 6, 1), ("reverie", 7, 1), ("soon", 3, 2)]
)
def test_a_killed_run_resumes_as_the_unbroken_one(demo_root, tmp_path, task, killed_at, accumulate):
    def run(name, seed, callbacks, **resume):
        agent = small_agent(demo_root, task, seed=seed, learning_rate=0.01, schedule="linear", warmup_steps=2)
        callbacks = [KeepCheckpoints(every_n_steps=1), *callbacks]
        settings = {"max_steps": 8, "accumulate_grad_batches": accumulate, "limit_val_batches": 1}
        quiet_trainer(tmp_path / name, callbacks=callbacks, **settings).fit(
            agent, small_data(demo_root, task), **resume
        )
        return agent.state_dict()

    unbroken = run("unbroken", 0, [])
    with pytest.raises(RuntimeError, match="killed"):
        run("broken", 0, [Kill(killed_at)])
    assert_same_weights(run("broken", 1, [], ckpt_path=tmp_path / "broken" / "last.ckpt"), unbroken)


def test_a_run_does_not_resume_with_another_optimiser(demo_root, tmp_path):
    def fit(optimizer, **resume):
        trainer = quiet_trainer(tmp_path, max_steps=1, limit_val_batches=0, callbacks=[KeepCheckpoints()])
        trainer.fit(small_agent(demo_root, optimizer=optimizer), small_data(demo_root), **resume)

    fit("adamw")
    with pytest.raises(InputError, match="optimizer=adamw, not muon"):
        fit("muon", ckpt_path=tmp_path / "last.ckpt")


def test_a_checkpoint_rescores_to_the_best_logged_value(demo_root, tmp_path):
    class History(Callback):
        def __init__(self):
            self.scores = []

        def on_validation_end(self, trainer, agent):
            self.scores.append(trainer.callback_metrics["val_unseen_house/spl"].item())

    history, data = History(), small_data(demo_root, "soon")
    trainer = quiet_trainer(tmp_path, max_steps=7, val_check_interval=2, callbacks=[KeepCheckpoints(), history])
    trainer.fit(small_agent(demo_root, "soon", learning_rate=0.05), data)
    assert len(history.scores) == 4  # the last step is validated too
    assert len(set(history.scores)) > 1
    best = WPCLAgent.load_from_checkpoint(tmp_path / "best.ckpt")
    assert quiet_trainer(tmp_path).validate(best, data, verbose=False)[-1]["val_unseen_house/spl"] == max(
        history.scores
    )


@pytest.mark.parametrize(
    ("agent", "data", "message"),
    [
        ({}, {"object_lists": None}, "needs object lists"),
        ({"contrast_module": False}, {}, "contrast module"),
        ({"feature_size": 32}, {}, "width"),
    ],
)
def test_a_mismatch_is_refused_before_training(demo_root, tmp_path, agent, data, message):
    trainer = quiet_trainer(tmp_path, max_steps=1, callbacks=[Kill(0)])
    with pytest.raises(InputError, match=message):
        trainer.fit(small_agent(demo_root, **agent), small_data(demo_root, **data))


def test_it_trains_with_clipping_in_bf16(demo_root, tmp_path):
    assert_trains(demo_root, tmp_path, max_steps=2, precision="bf16-mixed")


def test_clipping_bounds_the_gradient(demo_root, tmp_path):
    norms = []

    class Watched(WPCLAgent):
        def configure_gradient_clipping(self, *args, **kwargs):
            super().configure_gradient_clipping(*args, **kwargs)
            norms.append(torch.nn.utils.get_total_norm([parameter.grad for parameter in self.parameters()]).item())

    trainer = quiet_trainer(tmp_path, max_steps=1, gradient_clip_val=0.01, limit_val_batches=0)
    trainer.fit(small_agent(demo_root, cls=Watched), small_data(demo_root))
    assert norms == pytest.approx([0.01], rel=1e-3)


def test_training_shows_only_the_first_objects(demo_root):
    agent, batch = small_agent(demo_root, "soon"), small_data(demo_root, "soon").batch("train")
    assert agent.rollout(batch, "teacher").scores.object_logits.shape[1] > 1
    assert agent.rollout(replace(batch, most_objects=1), "teacher").scores.object_logits.shape[1] == 1
