"""On a resume, each setting is applied or refused."""

from itertools import chain

import pytest
import torch
from lightning import seed_everything
from lightning.pytorch.callbacks import EarlyStopping

from tests.agent.small import assert_same_weights
from tests.training.short_runs import At, History, fit, follower, speaker, stored
from vlnkit import InputError, WPCLAgent

QUICK = {"limit_val_batches": 0}


def test_the_optimisers_settings_and_the_schedules_end_are_applied(demo_root, tmp_path, capsys):
    fit(demo_root, tmp_path, module=follower(demo_root, schedule="linear"), max_steps=2, **QUICK)
    settings = {"schedule": "linear", "learning_rate": 0.4, "weight_decay": 0.5, "betas": (0.5, 0.6)}
    fit(demo_root, tmp_path, seen := History(), module=follower(demo_root, **settings), resume="last.ckpt", **QUICK)
    assert seen.rates == pytest.approx([0.4 * 2 / 4, 0.4 * 1 / 4])
    assert [(group["weight_decay"], group["betas"]) for group in seen.groups[0]] == [(0.5, (0.5, 0.6)), (0, (0.5, 0.6))]
    assert "learning_rate is 0.4 instead of 0.01" in capsys.readouterr().err


def test_each_of_the_speakers_rates_is_applied(demo_root, tmp_path):
    fit(demo_root, tmp_path, module=speaker(demo_root), max_steps=3, **QUICK)
    module = speaker(demo_root, generator_lr=0.2, discriminator_lr=0.4, adversarial_lr_factor=0.5)
    fit(demo_root, tmp_path, seen := History(), module=module, resume="last.ckpt", **QUICK)
    assert [[group["lr"] for group in groups] for groups in seen.groups] == [[0.1, 0.2]]


def test_a_seed_that_is_given_is_applied_and_otherwise_the_checkpoints_stays(demo_root, tmp_path):
    def episodes(folder, **options):
        fit(demo_root, tmp_path / folder, seen := History(), **QUICK | options)
        return seen.episodes

    seven, eight = (episodes(str(seed), data={"seed": seed}) for seed in (7, 8))
    episodes("start", data={"seed": 7}, max_steps=2)
    assert episodes("same", resume="../start/last.ckpt") == seven[2:] != eight[2:]
    seed_everything(8)
    assert episodes("other", resume="../start/last.ckpt") == eight[2:]


@pytest.mark.parametrize(
    ("settings", "flags"),
    [({}, {}), ({"schedule": "linear", "warmup_steps": 9}, {}), ({}, {"reload_dataloaders_every_n_epochs": 1})],
)
def test_a_run_that_counts_epochs_keeps_its_place_in_the_data(demo_root, tmp_path, settings, flags):
    flags = QUICK | flags | {"max_steps": -1, "limit_train_batches": 2}
    fit(demo_root, tmp_path / "plain", plain := History(), max_steps=6, **QUICK)
    seen = History()
    fit(demo_root, tmp_path, seen, module=follower(demo_root, **settings), max_epochs=1, **flags)
    fit(demo_root, tmp_path, seen, module=follower(demo_root, **settings), max_epochs=3, resume="last.ckpt", **flags)
    assert seen.episodes == plain.episodes


def test_a_larger_batch_goes_on_from_the_same_episode_although_the_epoch_is_now_over(demo_root, tmp_path):
    fit(demo_root, tmp_path / "plain", plain := History(), max_steps=16, **QUICK)
    fit(demo_root, tmp_path, seen := History(), **QUICK)
    fit(demo_root, tmp_path, seen, data={"batch_size": 6}, resume="last.ckpt", max_steps=6, **QUICK)
    assert [*chain(*seen.episodes)] == [*chain(*plain.episodes)]


def test_a_stop_waits_for_the_end_of_the_accumulated_step(demo_root, tmp_path):
    flags = QUICK | {"accumulate_grad_batches": 2, "max_steps": 3}
    unbroken = fit(demo_root, tmp_path / "unbroken", **flags)
    stop = At("on_train_batch_start", 1, lambda trainer, _: setattr(trainer, "should_stop", True))
    assert fit(demo_root, tmp_path, stop, **flags).global_step == 2
    resumed = fit(demo_root, tmp_path, resume="last.ckpt", **flags)
    assert_same_weights(resumed.lightning_module.state_dict(), unbroken.lightning_module.state_dict())


def test_early_stoppings_patience_is_applied(demo_root, tmp_path):
    flags = {"val_check_interval": 1, "limit_val_batches": 1, "data": {"eval_batch_size": 1}, "max_steps": 9}
    assert (
        fit(
            demo_root,
            tmp_path,
            EarlyStopping("val_unseen/episodes", patience=1, check_on_train_epoch_end=False),
            **flags,
        ).global_step
        == 2
    )
    longer = EarlyStopping("val_unseen/episodes", patience=3, check_on_train_epoch_end=False)
    assert fit(demo_root, tmp_path, longer, resume="last.ckpt", **flags).global_step == 4


class Cosine(WPCLAgent):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), self.hparams.learning_rate)
        return [optimizer], [torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 9)]


def test_what_cannot_be_applied_is_refused(demo_root, tmp_path):
    fit(demo_root, tmp_path, module=follower(demo_root, cls=Cosine), max_steps=2, **QUICK)
    frozen = follower(demo_root)
    frozen.text_encoder.requires_grad_(False)
    for module, flags, message in [
        (follower(demo_root, cls=Cosine, learning_rate=0.5), {}, "learning_rate cannot change"),
        (follower(demo_root, cls=Cosine), {"max_steps": 1}, "past max_steps=1"),
        (frozen, {}, "trained other weights"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(demo_root, tmp_path, module=module, resume="last.ckpt", **QUICK | flags)
    assert stored(tmp_path / "last.ckpt")["global_step"] == 2
