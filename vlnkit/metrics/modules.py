"""The scores as torchmetrics classes. They give the same result in any batches and on any number of processes."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from vlnkit.metrics.instructions import DEFAULT_METRICS, diversity, score_instructions
from vlnkit.metrics.navigation import SCORE_NAMES, SplLength, pre_exploration, score_trajectory
from vlnkit.world.episode import Episode, Task, Trajectory
from vlnkit.world.house import House


class NavigationScores(Metric):
    """The means of ``score_trajectory``, and counts of ``episodes`` and any ``pre_explored``."""

    full_state_update = False
    totals: Tensor
    episodes: Tensor
    pre_explored: Tensor

    def __init__(self, task: Task = "r2r", spl_length: SplLength = "shortest", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.names, self.spl_length = SCORE_NAMES[task], spl_length
        self.add_state("totals", torch.zeros(len(self.names), dtype=torch.float64), dist_reduce_fx="sum")
        for count in ("episodes", "pre_explored"):
            self.add_state(count, torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")

    def update(
        self, trajectories: Sequence[Trajectory], episodes: Sequence[Episode], houses: Mapping[str, House]
    ) -> None:
        """Add one trajectory for each of ``episodes``."""
        pairs = zip(trajectories, episodes, strict=True)
        rows = [score_trajectory(walk, episode, houses[episode.item.scan], self.spl_length) for walk, episode in pairs]
        self.totals += self.totals.new_tensor([sum(row[name] for row in rows) for name in self.names])
        self.episodes += len(rows)
        self.pre_explored += sum(walk.pre_explored for walk in trajectories)

    def compute(self) -> dict[str, Tensor]:
        """Give the scores of everything added."""
        scores = {"episodes": self.episodes} | dict(zip(self.names, self.totals / self.episodes, strict=True))
        quiet = torch.distributed.is_initialized() and torch.distributed.get_rank() > 0
        marks = pre_exploration(int(self.pre_explored), int(self.episodes), quiet)
        return scores | dict.fromkeys(marks, self.pre_explored)


class InstructionScores(Metric):
    """``score_instructions`` over everything added, with the sentences' diversity."""

    full_state_update = False
    lines: list[Tensor]

    def __init__(self, metrics: Collection[str] = DEFAULT_METRICS, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.metrics = metrics
        self.add_state("lines", [], dist_reduce_fx="cat")  # JSON Lines as bytes, since only tensors cross processes

    def update(self, sentences: Sequence[str], references: Sequence[Sequence[str]]) -> None:
        """Add raw sentences, each with its raw references."""
        text = "".join(json.dumps(pair) + "\n" for pair in zip(sentences, references, strict=True))
        self.lines.append(torch.tensor(list(text.encode()), dtype=torch.uint8, device=self.device))

    def compute(self) -> dict[str, Tensor]:
        """Give the scores of everything added."""
        pairs = [json.loads(line) for line in dim_zero_cat(self.lines).cpu().numpy().tobytes().splitlines()]
        sentences, references = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        scores = score_instructions(sentences, references, self.metrics)
        scores |= diversity(sentences) | {"episodes": len(pairs)}
        return {name: torch.tensor(value, dtype=torch.float64, device=self.device) for name, value in scores.items()}
