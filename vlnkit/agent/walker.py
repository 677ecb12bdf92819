"""The order in which a rollout calls an agent's hooks, and the shortcuts that it may take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from torch import Tensor

from vlnkit.agent.context import Context
from vlnkit.agent.panoramas import Panoramas
from vlnkit.agent.rollout import Rollout, replay, walk
from vlnkit.agent.steps import STOP, Scores, Steps
from vlnkit.data.batch import Batch
from vlnkit.utils.precision import reused_casts

if TYPE_CHECKING:
    from vlnkit.agent.navigator import Navigator


@dataclass
class Walker:
    """Runs one rollout.

    Attributes:
        share_views: Encode a panorama once for all episodes that see it from the same pose.
    """

    agent: "Navigator"
    context: Context
    share_views: bool = False

    def walk(
        self, scored: Literal["each step", "at the end", "only to choose"], moves: Sequence[Sequence[str]] | None = None
    ) -> Rollout:
        """Take the episodes to their ends. To be scored only at the end, their way must be known."""
        agent, context, batch = self.agent, self.context, self.context.batch
        limit, known = agent.limit_for(batch), context.mode == "teacher" or moves is not None
        scores: list[Scores] = []
        labels: list[np.ndarray] = []

        def next_slots(steps: Steps) -> np.ndarray:
            if scored == "each step":
                scores.append(self.decide(steps))
            going = np.full(len(steps), steps.time[0] + 1 < limit)
            if context.mode != "greedy":
                labels.append(np.asarray(agent.expert(context, steps)))
                going &= labels[-1] != STOP
            if known:
                return labels[-1] if moves is None else replay(batch, steps, moves)
            if not scores and not going.any():
                return np.full(len(steps), STOP)
            return np.where(
                going, agent.choose(context, steps, scores[-1] if scores else self.decide(steps)).cpu(), STOP
            )

        maps, history = walk(batch, limit, next_slots)
        steps = Steps.join(history)
        if scored == "at the end":
            scores.append(self.decide(steps))
        return Rollout(context, steps, np.concatenate(labels) if labels else None, scores, maps, agent.pre_explored)

    def decide(self, steps: Steps) -> Scores:
        """Score decisions."""
        agent, context = self.agent, self.context
        panoramas = agent.look(context.batch, steps)
        if torch.is_grad_enabled():
            context.view_features.append(panoramas.view_features)
        views = (
            self._shared_views(steps, panoramas) if self.share_views else agent.encode_views(context, steps, panoramas)
        )
        return agent.score(context, steps, panoramas, views, agent.update_map(context, steps, panoramas, views))

    def _shared_views(self, steps: Steps, panoramas: Panoramas) -> Tensor:
        encoded = self.context.encoded_poses
        poses = [(*pose, hand) for pose, hand in zip(panoramas.poses, panoramas.handedness.tolist(), strict=True)]
        fresh = {pose: row for row, pose in enumerate(poses) if pose not in encoded}
        if fresh:
            part = steps[np.array([*fresh.values()])]
            seen = panoramas if len(part) == len(steps) else self.agent.look(self.context.batch, part)
            views, lengths = self.agent.encode_views(self.context, part, seen), seen.mask.sum(axis=1)
            encoded |= {pose: tokens[:length] for pose, tokens, length in zip(fresh, views, lengths, strict=True)}
        return panoramas.packing.pad(torch.cat([encoded[pose] for pose in poses]))


def walk_then_score(agent: "Navigator", taught: Batch, sampled: Batch) -> tuple[Rollout, Rollout]:
    """Walk a teacher and a sampled batch without gradients, then score all their decisions in one pass."""
    both, half = agent.begin(replace(taught, episodes=taught.episodes + sampled.episodes), "teacher"), len(taught)
    contexts = both.part(slice(half), "teacher"), both.part(slice(half, None), "sample")
    with torch.no_grad(), reused_casts():
        first, second = (Walker(agent, context).walk("only to choose") for context in contexts)
    steps = Steps.join([first.steps, replace(second.steps, episode=second.steps.episode + half)])
    scores = Walker(agent, both).decide(steps)

    def scored(walked: Rollout, rows: slice) -> Rollout:
        walked.context.view_features = [features[rows] for features in both.view_features]
        return replace(walked, steps=replace(steps[rows], episode=walked.steps.episode), _scores=[scores[rows]])

    return scored(first, slice(len(first.steps))), scored(second, slice(len(first.steps), None))
