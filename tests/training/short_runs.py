"""Runs of a few steps, and callbacks that watch or disturb them."""

import torch
from lightning import Callback

from tests.agent.small import quiet_trainer, small_agent, small_data
from vlnkit import InstructionGAN
from vlnkit.training.callbacks import KeepCheckpoints

TINY = {"text_layers": 1, "panorama_layers": 0, "map_layers": 1, "local_layers": 0, "step_limit": 3, "alpha": 0.0}


def follower(root, **settings):
    return small_agent(root, **TINY | {"learning_rate": 0.01} | settings)


def speaker(root, **settings):
    torch.manual_seed(0)
    stages = {"generator_steps": 2, "discriminator_steps": 1, "adversarial_steps": 1}
    sizes = {"feature_size": 16, "scratch_width": 32, "scratch_layers": 1, "vocabulary_size": 280, "max_tokens": 4}
    return InstructionGAN("from-scratch", "from-scratch", **stages | sizes | {"metrics": ["cider"]} | settings)


def fit(root, folder, *callbacks, module=None, data=None, resume=None, keep=None, **flags):
    """Train, by default for 4 steps with one validation at the end, and give the Trainer."""
    keepers = [] if keep is False else [keep or KeepCheckpoints()]
    trainer = quiet_trainer(folder, callbacks=[*callbacks, *keepers], **{"max_steps": 4} | flags)
    data = small_data(root, **{"batch_size": 1, "eval_batch_size": 12, "val_splits": ["val_unseen"]} | (data or {}))
    trainer.fit(module or follower(root), data, ckpt_path=resume and folder / resume)
    return trainer


def stored(path):
    return torch.load(path, weights_only=True)


class At(Callback):
    """Calls ``act(trainer, module)`` in one hook, the first time that it comes at a step."""

    def __init__(self, hook, step, act):
        self.done = False

        def call(trainer, module, *args, **kwargs):
            if trainer.global_step == step and not self.done:
                self.done = True
                act(trainer, module)

        setattr(self, hook, call)


class History(Callback):
    """Keeps each batch's episodes, and the optimiser's groups as the batch finds them."""

    def __init__(self):
        self.episodes, self.groups = [], []

    def on_train_batch_start(self, trainer, module, batch, index):
        self.episodes.append([episode.instr_id for episode in batch.episodes])
        self.groups.append([dict(group) for group in trainer.optimizers[0].param_groups])

    @property
    def rates(self):
        return [groups[0]["lr"] for groups in self.groups]
