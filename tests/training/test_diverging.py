"""A loss or weight that is not finite stops the run, and the good checkpoints stay."""

import math

import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import MixedPrecision

from tests.agent.small import quiet_trainer, small_data
from tests.training.short_runs import At, fit, follower, speaker, stored
from vlnkit import InputError, WPCLAgent
from vlnkit.training import stopping
from vlnkit.training.callbacks import KeepCheckpoints


def poison(trainer, module):
    with torch.no_grad():
        next(weight for weight in module.parameters() if weight.requires_grad).view(-1)[-1] = math.nan


class Overflowing(WPCLAgent):
    """Has an infinite loss, and a cheap one, at chosen steps."""

    steps = ()

    def training_step(self, batch, batch_idx):
        weight = next(self.parameters())
        return weight.square().sum() * (math.inf if self.global_step + 1 in self.steps else 1.0)


def overflowing(root, *steps):
    module = follower(root, cls=Overflowing)
    module.steps = steps
    return module


@pytest.mark.parametrize(("make", "rate"), [(follower, "learning_rate"), (speaker, "generator_lr")])
def test_a_diverging_run_stops_and_leaves_only_finite_checkpoints(demo_root, tmp_path, make, rate):
    with pytest.raises(InputError, match=r"The loss was nan at step|are not finite"):
        fit(demo_root, tmp_path, module=make(demo_root, **{rate: 1e30}), keep=KeepCheckpoints(every_n_steps=1))
    assert all(weight.isfinite().all() for weight in stored(tmp_path / "last.ckpt")["state_dict"].values())


def test_no_callback_saves_such_weights_and_none_are_run(demo_root, tmp_path):
    saver = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_weights_only=True)
    module = follower(demo_root)
    with pytest.raises(InputError, match="are not finite"):
        fit(demo_root, tmp_path, At("on_train_batch_end", 2, poison), saver, module=module, keep=False)
    assert [path.name for path in tmp_path.iterdir()] == ["step=1.ckpt"]
    for stage in ("validate", "predict"):
        with pytest.raises(InputError, match="use an earlier checkpoint"):
            getattr(quiet_trainer(tmp_path), stage)(module, small_data(demo_root))


def test_losses_are_read_only_now_and_then_and_the_first_bad_step_is_named(demo_root, tmp_path):
    trainer = quiet_trainer(tmp_path, max_steps=100, limit_val_batches=0)
    with pytest.raises(InputError, match="The loss was inf at step 3"):
        trainer.fit(overflowing(demo_root, 3), small_data(demo_root))
    assert trainer.global_step == stopping.BATCHES_BETWEEN_READS


def test_fp16_may_skip_steps_but_not_all_of_them(demo_root, tmp_path):
    def in_fp16(*steps):
        plugin = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
        flags = {"max_steps": 9, "limit_val_batches": 0, "plugins": [plugin], "gradient_clip_val": 1.0}
        return fit(demo_root, tmp_path, module=overflowing(demo_root, *steps), **flags)

    assert in_fp16(1, 2, 5, 9).precision_plugin.scaler.get_scale() == 2**16 / 2**4
    with pytest.raises(InputError, match="The loss was inf at step 7"):
        in_fp16(*range(3, 10))
