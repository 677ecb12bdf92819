"""Pretraining on expert paths."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from vlnkit.agent.expert import local_labels
from vlnkit.agent.losses.masking import MaskedRegions, MaskedWords
from vlnkit.agent.rollout import Rollout
from vlnkit.agent.settings import check_range
from vlnkit.agent.wpcl import Schedule, WPCLAgent, summed_cross_entropy
from vlnkit.data.batch import Batch
from vlnkit.data.needs import DataNeeds
from vlnkit.errors import InputError
from vlnkit.tasks import get_task
from vlnkit.utils.precision import steady_attention

Objective = Literal["sap", "mlm", "mrc"]
USED_BY = {
    ("off_path_share", "object_fraction", "min_shared", "temperature"): {"sap"},
    ("mask_share",): {"mlm", "mrc"},
    ("view_classes", "object_classes"): {"mrc"},
}


class WPCLPretrainer(WPCLAgent):
    """Pretrains the follower on known walks, all steps of which are scored in one pass.

    Args:
        tasks: Taken in turn, one in each step. ``sap`` predicts actions and objects, with the contrastive loss.
            ``mlm`` and ``mrc`` are DUET's masked-language and masked-region tasks.
        off_path_share: The share of ``sap`` walks that head for a random viewpoint instead of the goal.
        mask_share: The share of the words or regions that are masked.
        view_classes: The class logits that follow the view features, for ``mrc``.
        object_classes: Those that follow the object features.
        learning_rate: AdamW's, at its peak.
        betas: AdamW's.
        warmup_steps: Steps in which the learning rate rises from 0.
        schedule: What it does afterwards: stay, or fall to 0 at the last step.
        feature_dropout: Dropout on view and object features.
    """

    def __init__(
        self,
        *,
        tasks: Sequence[Objective] = ("sap",),
        off_path_share: float = 0.0,
        mask_share: float = 0.15,
        view_classes: int = 1000,
        object_classes: int = 1000,
        learning_rate: float = 5e-5,
        betas: tuple[float, float] = (0.9, 0.98),
        warmup_steps: int = 10_000,
        schedule: Schedule = "linear",
        feature_dropout: float = 0.0,
        **agent: Any,
    ) -> None:
        super().__init__(
            learning_rate=learning_rate,
            betas=betas,
            warmup_steps=warmup_steps,
            schedule=schedule,
            feature_dropout=feature_dropout,
            **agent,
        )
        if not tasks or set(tasks) - {"sap", "mlm", "mrc"}:
            raise InputError(f"tasks is {tasks!r}. List some of sap, mlm and mrc.")
        check_range(self.hparams, ("off_path_share", "mask_share"), 0, 1)
        self.loss_weights["sap"] = 1.0  # gamma balances fine-tuning's two passes
        self.masked_words = MaskedWords(self, mask_share) if "mlm" in tasks else None
        self.masked_regions = MaskedRegions(self, mask_share, view_classes, object_classes) if "mrc" in tasks else None

    @property
    def data_needs(self) -> DataNeeds:
        return replace(super().data_needs, passes=1)

    def idle_settings(self) -> dict[str, str]:
        idle = super().idle_settings() | {"gamma": "in pretraining, which has only one pass"}
        idle["sample_ahead"] = "in pretraining, which samples no walks"
        for settings, users in USED_BY.items():
            if not users & set(self.hparams.tasks):
                idle |= dict.fromkeys(settings, f"unless tasks has {' or '.join(sorted(users))}")
        return idle

    def describe_rollouts(self) -> str:
        in_one_pass = "Pretraining scores all steps of a walk in one pass."
        return in_one_pass if self.independent_steps else super().describe_rollouts()

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if stage == "fit" and self.masked_regions and self.datamodule:
            self.masked_regions.check_scenes(self.datamodule.scenes)

    @steady_attention()
    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Give the terms of this step's task."""
        task = self.hparams.tasks[self.global_step % len(self.hparams.tasks)]
        if task != "sap":
            return {task: (self.masked_words if task == "mlm" else self.masked_regions)(self, batch)}  # type: ignore[misc]
        rollout = self.rollout(batch, "teacher", self.draw_moves(batch))
        terms = {"sap": self.branch_losses(rollout)}
        if self.object_feature_size:
            terms["og"] = self.grounding_loss(rollout)
        if self.hparams.alpha:
            terms["pcon"] = self.contrastive_loss(rollout)
        return terms

    def draw_moves(self, batch: Batch) -> list[list[str]]:
        """Give each episode's walk: its annotated path, or sometimes the way to a random viewpoint."""
        moves, draws, limits = [], torch.rand(len(batch), 2).tolist(), self.checked_limits(batch, teaching=True)
        for item, house, (chance, place), limit in zip(batch.items, batch.houses, draws, limits, strict=True):
            path = item.path
            if chance < self.hparams.off_path_share:
                reachable = np.flatnonzero(np.isfinite(house.distances[house.index(path[0])]))
                path = house.shortest_path(path[0], house.viewpoints[reachable[int(place * len(reachable))]])
            way = [name for name, _ in groupby(path)] if get_task(item.task).revisits else list(dict.fromkeys(path))
            moves.append(way[1:limit])
        return moves

    def branch_losses(self, rollout: Rollout) -> Tensor:
        """Sum the fused, global and local cross-entropies, each averaged over the decisions."""
        scores, labels = rollout.scores, rollout.labels
        loss = summed_cross_entropy(scores.logits, labels)
        if scores.global_logits is not None and scores.local_logits is not None:
            loss = loss + summed_cross_entropy(scores.global_logits, labels)
            neighbours = local_labels(rollout.context.batch, rollout.steps, labels)
            loss = loss + summed_cross_entropy(scores.local_logits, neighbours)
        return loss / len(labels)
