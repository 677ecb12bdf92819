"""The follower as a LightningModule: WPCL's objective on DUET's policy."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vlnkit.agent.ahead import WalksAhead, halves
from vlnkit.agent.expert import NO_LABEL, object_labels
from vlnkit.agent.losses.contrast import (
    PartialContrastModule,
    history_selections,
    object_feature_count,
    partial_info_nce,
    require_object_lists,
)
from vlnkit.agent.navigator import PARTS, Navigator
from vlnkit.agent.rollout import Rollout, Walk
from vlnkit.agent.settings import check_choice, check_range
from vlnkit.agent.speed.compiling import on_host
from vlnkit.agent.speed.packing import Packing, to_tensor
from vlnkit.data.batch import Batch
from vlnkit.data.needs import DataNeeds
from vlnkit.errors import InputError
from vlnkit.training.muon import OptimizerName
from vlnkit.training.optimizing import rate_share
from vlnkit.world.geometry import LEVEL_VIEWS

HistoryViews = Literal["all", "level"]
Schedule = Literal["constant", "linear"]
MOST_AHEAD = 256
PENDING_WALKS = "pending_walks"


class WPCLAgent(Navigator):
    """Follows instructions through a house. It minimises ``gamma * SAP + PID + OG + alpha * pcon``.

    Args:
        gamma: The weight of the teacher pass.
        alpha: The weight of the partial contrastive loss. Above 0, training needs object lists.
        object_fraction: The share of the features that the contrastive loss compares: the paper's lambda.
        min_shared: How many objects make two views a positive pair: the paper's m.
        temperature: The contrastive loss's.
        history_views: Which views of each visited viewpoint it compares: all 36, or the 12 level ones.
        optimizer: ``muon`` moves the linear layers by Muon, and leaves the rest and the contrast module to AdamW.
        learning_rate: At its peak.
        betas: AdamW's.
        weight_decay: Decoupled, as in AdamW, and on matrices alone.
        warmup_steps: Steps in which the learning rate rises from 0.
        schedule: What it does afterwards: stay, or fall to 0 at the last step.
        sample_ahead: Take the walks of this many training batches at once. That is faster, but all except the
            first are then sampled from older weights. It needs ``walks_before_scoring``.
    """

    def __init__(
        self,
        *,
        gamma: float = 1.0,
        alpha: float = 0.5,
        object_fraction: float = 0.2,
        min_shared: int = 1,
        temperature: float = 0.1,
        history_views: HistoryViews = "all",
        optimizer: OptimizerName = "adamw",
        learning_rate: float = 1e-5,
        betas: tuple[float, float] = (0.9, 0.999),
        weight_decay: float = 0.01,
        warmup_steps: int = 0,
        schedule: Schedule = "constant",
        sample_ahead: int = 1,
        **network: Any,
    ) -> None:
        super().__init__(**network)
        check_choice("history_views", history_views, HistoryViews)
        check_choice("schedule", schedule, Schedule)
        check_range(self.hparams, ("gamma", "alpha", "learning_rate", "weight_decay", "warmup_steps"), 0)
        check_range(self.hparams, ("sample_ahead",), 1, MOST_AHEAD)
        if alpha:
            object_feature_count(self.feature_size, object_fraction, temperature)
        self.loss_weights = {"sap": gamma, "pcon": alpha}
        self._ahead = WalksAhead()
        self._training_batch: Batch | None = None
        replaced = [
            name for name in PARTS if getattr(type(self), f"build_{name}") is not getattr(Navigator, f"build_{name}")
        ]
        self._replaced_parts = tuple(f"{name}." for name in replaced)
        self._stock_keys = {key for key in self.state_dict() if not key.startswith(self._replaced_parts)}

    @property
    def data_needs(self) -> DataNeeds:
        return replace(super().data_needs, passes=2)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Give the objective's terms. Training logs each, and sums them by ``loss_weights`` (by default 1).

        The teacher walks the first half of the batch, and the agent itself the second.
        """
        return self.rollout_losses(*self.dagger_rollouts(*halves(batch)))

    def walks_taken_ahead(self, taught: Batch, sampled: Batch) -> tuple[Walk, Walk] | None:
        batch = self._training_batch
        if self.hparams.sample_ahead == 1 or batch is None or (taught, sampled) != halves(batch):
            return None
        self._training_batch = None  # a subclass that asks twice gets new walks
        # A run starts with fewer, while its weights change fastest, and so that a short trial ends soon.
        return self._ahead.take(self, batch, min(self.hparams.sample_ahead, 1 + self.global_step))

    def describe_rollouts(self) -> str:
        if (ahead := self.hparams.sample_ahead) > 1 and self.independent_steps and self.walks_before_scoring:
            return f"Training walks {ahead} batches ahead, and then scores all steps of each in one pass."
        return super().describe_rollouts()

    def rollout_losses(self, teacher: Rollout, sampled: Rollout) -> dict[str, Tensor]:
        """Give the terms that come from the two passes."""
        terms = {"sap": self.action_loss(teacher), "pid": self.action_loss(sampled)}
        if self.object_feature_size:
            terms["og"] = self.hparams.gamma * self.grounding_loss(teacher) + self.grounding_loss(sampled)
        if self.hparams.alpha:
            terms["pcon"] = (self.contrastive_loss(teacher) + self.contrastive_loss(sampled)) / 2
        return terms

    def action_loss(self, rollout: Rollout) -> Tensor:
        """Give the cross-entropy against the expert, summed over steps and averaged over episodes."""
        return summed_cross_entropy(rollout.scores.logits, rollout.labels) / len(rollout.context.batch)

    def grounding_loss(self, rollout: Rollout) -> Tensor:
        """Give the same for the objects, at each step where the target is among them."""
        batch, logits = rollout.context.batch, rollout.scores.object_logits
        assert logits is not None
        return summed_cross_entropy(logits, object_labels(batch, rollout.steps)) / len(batch)

    def contrastive_loss(self, rollout: Rollout) -> Tensor:
        """Give partial InfoNCE on the views that each episode visited, averaged over episodes."""
        given, batch, steps = self.hparams, rollout.context.batch, rollout.steps
        views = LEVEL_VIEWS if given.history_views == "level" else slice(None)
        count = object_feature_count(self.feature_size, given.object_fraction, given.temperature)
        seen = rollout.context.seen or [(self.look(batch, steps), slice(None))]
        features = torch.cat([panoramas.view_features[rows, views] for panoramas, rows in seen])
        if type(self.contrast) is PartialContrastModule:
            leading = self.contrast.leading(features, count)
        else:
            leading = self.contrast(features)[..., :count]
        longest = steps.time.max() + 1
        histories = Packing(steps.episode * longest + steps.time, (len(batch), longest), self.device)
        present = to_tensor(histories.mask.repeat(features.shape[1], axis=1), self.device)
        selections = history_selections(batch, steps, views, given.min_shared, self.device)
        return partial_info_nce(
            histories.pad(leading).flatten(1, 2), selections, 1.0, given.temperature, present
        ).mean()

    def idle_settings(self) -> dict[str, str]:
        contrast = () if self.hparams.alpha else ("object_fraction", "min_shared", "temperature")
        return super().idle_settings() | dict.fromkeys(contrast, "while alpha is 0")

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage != "fit" or not self.hparams.alpha:
            return
        if isinstance(self.contrast, torch.nn.Identity):
            raise InputError("The contrastive loss trains the contrast module. Turn contrast_module on, or alpha to 0.")
        if data := self.datamodule:
            lists = require_object_lists(data.scenes)
            for split in data.training_splits():
                for scan in {item.scan for item in data.items(split)}:
                    lists.require(data.scenes.houses[scan])

    @on_host
    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        self._training_batch = batch
        terms = self.losses(batch)
        self._training_batch = None
        loss = torch.stack([self.loss_weights.get(name, 1.0) * term for name, term in terms.items()]).sum()
        self.log_dict({f"train/{name}": term for name, term in terms.items()}, batch_size=len(batch))
        self.log("train/loss", loss, prog_bar=True, batch_size=len(batch))
        return loss

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if "optimizer_states" in checkpoint and (pending := self._ahead.state_dict()):
            checkpoint[PENDING_WALKS] = pending

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        trainer = self.attached_trainer
        resuming = trainer is not None and trainer.state.fn == "fit" and self.hparams.sample_ahead > 1
        self._ahead.load_state_dict(checkpoint.get(PENDING_WALKS, []) if resuming else [])

    def configure_optimizers(self) -> Any:
        given = self.hparams
        trained = [parameter for parameter in self.parameters() if parameter.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [parameter for parameter in trained if parameter.ndim > 1]},
            {"params": [parameter for parameter in trained if parameter.ndim <= 1], "weight_decay": 0.0},
        ]
        options = {"lr": given.learning_rate, "betas": tuple(given.betas), "weight_decay": given.weight_decay}
        networks = (child for child in self.children() if child is not self.contrast)
        end = self.last_step if given.schedule == "linear" else math.inf
        if given.schedule == "linear" and end == math.inf:
            raise InputError("A linear schedule needs an end. Set the Trainer's max_steps.")
        share = partial(rate_share, rise=given.warmup_steps + 1, fall_from=given.warmup_steps, end=end)
        return self.scheduled_optimizer(given.optimizer, groups, networks, share, **options)


def summed_cross_entropy(logits: Tensor, labels: np.ndarray) -> Tensor:
    """Sum the cross-entropy of the rows that have a label. The others may be minus infinity throughout."""
    rows = np.flatnonzero(labels != NO_LABEL)
    labelled = logits.index_select(0, to_tensor(rows, logits.device))
    return functional.cross_entropy(labelled, to_tensor(labels[rows], logits.device), reduction="sum")
