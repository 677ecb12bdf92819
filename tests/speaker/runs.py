"""Short training runs, and what they leave behind."""

import torch
from lightning import Callback, Trainer


def make_trainer(**options) -> Trainer:
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    short = {"accelerator": "cpu", "max_epochs": -1, "num_sanity_val_steps": 0, "limit_val_batches": 0}
    return Trainer(**quiet | short | {"enable_checkpointing": False} | options)


def gradients(network) -> dict[str, torch.Tensor]:
    return {name: weight.grad.clone() for name, weight in network.named_parameters() if weight.grad is not None}


def weights(module) -> dict[str, torch.Tensor]:
    return {name: weight.detach().clone() for name, weight in module.named_parameters()}


class Record(Callback):
    """Keeps each step's gradients as the optimiser gets them, the weights that it changed, and what was logged."""

    def __init__(self):
        self.gradients, self.changed, self.logged, self.rates = [], [], [], []

    def on_train_batch_start(self, trainer, gan, *args):
        self.before = weights(gan)
        self.rate = [group["lr"] for group in trainer.optimizers[0].param_groups]

    def on_train_batch_end(self, trainer, gan, *args):
        if gan.just_stepped:
            self.gradients.append(gradients(gan))
            self.changed.append({name for name, now in weights(gan).items() if not now.equal(self.before[name])})
            self.logged.append({name: float(value) for name, value in trainer.callback_metrics.items()})
            self.rates.append(self.rate)


class KeepEachRank(Callback):
    """Saves every process's final weights."""

    def on_train_end(self, trainer, gan):
        torch.save(gan.state_dict(), f"{trainer.default_root_dir}/rank-{trainer.global_rank}.pt")
