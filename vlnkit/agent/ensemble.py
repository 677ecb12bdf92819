"""Several followers that walk as one."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vlnkit.agent.context import Choosing, Context
from vlnkit.agent.follower import Follower
from vlnkit.agent.navigator import Navigator
from vlnkit.agent.scores import Scores
from vlnkit.data.batch import Batch
from vlnkit.data.scenes import Scenes
from vlnkit.env.map_steps import Steps
from vlnkit.errors import InputError

WALKING_SETTINGS = ("step_limit", "return_to_best_stop", "spl_length")


class Ensemble(Follower):
    """Walks by the mean of its members' probabilities. It validates, tests and predicts, but does not train.

    Args:
        members: Followers that read the same features. Their sizes and classes may differ, but not their
            ``step_limit``, ``return_to_best_stop`` and ``spl_length``.
    """

    def __init__(self, members: Sequence[Navigator]) -> None:
        super().__init__()
        if not members or not all(isinstance(member, Navigator) for member in members):
            raise InputError("An ensemble needs at least one member, and all its members must be followers.")
        for name in ("feature_size", "object_feature_size", *WALKING_SETTINGS):
            values = [member.hparams[name] for member in members]
            if len(set(values)) > 1:
                raise InputError(f"The members of an ensemble need the same {name}, but they have {values}.")
            self.hparams[name] = values[0]
        self.feature_size, self.object_feature_size = members[0].feature_size, members[0].object_feature_size
        self.members: Sequence[Navigator] = nn.ModuleList(members)  # type: ignore[assignment]
        self.pre_explored = set().union(*(member.pre_explored for member in members))
        self.cuda_graphs = all(member.cuda_graphs for member in members)
        self.eval()

    def begin(self, batch: Batch, mode: Choosing) -> Context:
        contexts = [member.begin(batch, mode) for member in self.members]
        return replace(contexts[0], memory={"members": contexts})

    def score_steps(self, context: Context, steps: Steps) -> Scores:
        pairs = zip(self.members, context.memory["members"], strict=True)
        scores = [member.score_steps(own, steps) for member, own in pairs]
        objects = [each.object_logits for each in scores if each.object_logits is not None]
        return Scores(_mixed([each.logits for each in scores]), object_logits=_mixed(objects) if objects else None)

    def checked_limits(self, batch: Batch, teaching: bool) -> np.ndarray:
        return np.min([member.checked_limits(batch, teaching) for member in self.members], axis=0)

    def check_scenes(self, scenes: Scenes) -> None:
        for member in self.members:
            member.check_scenes(scenes)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        raise InputError("An ensemble has no checkpoint of its own. Save each member.")

    def setup(self, stage: str) -> None:
        super().setup(stage)
        for member in self.members:
            member.trainer = self.trainer
            member.setup(stage)


def _mixed(logits: Sequence[Tensor]) -> Tensor:
    """Give the logarithm of the mean probabilities. A row without any choice stays minus infinity."""
    stacked = torch.stack(list(logits))
    chances = stacked.log_softmax(dim=2).masked_fill(stacked.isneginf(), -torch.inf)
    return chances.logsumexp(dim=0) - math.log(len(logits))
