"""The scores as torchmetrics classes. They give the same result in any batches and on any number of processes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from vlnkit.errors import InputError, check_ids
from vlnkit.metrics.instructions import DEFAULT_METRICS, diversity, score_instructions
from vlnkit.metrics.navigation import RUN, Outcome, outcome, pre_exploration, summarize
from vlnkit.tasks import DEFAULT_TASK, SplLength
from vlnkit.world.episode import Episode, Trajectory
from vlnkit.world.house import House


class _CorpusMetric(Metric):
    """Keeps a record of each episode, and scores them all together at the end."""

    full_state_update = False
    lines: list[Tensor]

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("lines", [], dist_reduce_fx="cat")  # JSON Lines as bytes, since only tensors cross processes

    def keep(self, records: Iterable[Any]) -> None:
        text = msgspec.json.Encoder().encode_lines(records)
        self.lines.append(torch.tensor(np.frombuffer(text, np.uint8), device=self.device))

    def kept(self, schema: Any) -> list[Any]:
        text = dim_zero_cat(self.lines).cpu().numpy().tobytes() if len(self.lines) else b""
        return msgspec.json.Decoder(schema).decode_lines(text)

    def as_tensors(self, scores: Mapping[str, float]) -> dict[str, Tensor]:
        return {name: torch.tensor(value, dtype=torch.float64, device=self.device) for name, value in scores.items()}

    @property
    def quiet(self) -> bool:
        return torch.distributed.is_initialized() and torch.distributed.get_rank() > 0


class NavigationScores(_CorpusMetric):
    """What ``score_trajectories`` gives, over everything added."""

    def __init__(self, task: str = DEFAULT_TASK, spl_length: SplLength = "shortest", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.task, self.spl_length = task, spl_length

    def update(
        self, trajectories: Sequence[Trajectory], episodes: Sequence[Episode], houses: Mapping[str, House]
    ) -> None:
        """Add one trajectory for each of ``episodes``, in their order."""
        if [walk.instr_id for walk in trajectories] != [episode.instr_id for episode in episodes]:
            raise InputError("Give one trajectory for each episode, in the episodes' order.")
        if other := next((episode.item.task for episode in episodes if episode.item.task != self.task), None):
            raise InputError(f"These scores are for {self.task}, but an episode is of {other}.")
        self.keep(outcome(*pair, houses, self.spl_length) for pair in zip(trajectories, episodes, strict=True))

    def compute(self) -> dict[str, Tensor]:
        """Give the scores of everything added, in which no episode may come twice."""
        outcomes = self.kept(Outcome)
        ids = [one.instr_id for one in outcomes]
        check_ids(RUN, ids, ids, False, "episodes")
        return self.as_tensors(summarize(outcomes, self.task, self.quiet))


class InstructionScores(_CorpusMetric):
    """``score_instructions`` over everything added, with the sentences' diversity."""

    def __init__(self, metrics: Collection[str] = DEFAULT_METRICS, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.metrics = metrics

    def update(
        self, sentences: Sequence[str], references: Sequence[Sequence[str]], pre_explored: Sequence[bool] = ()
    ) -> None:
        """Add raw sentences, each with its raw references, and whether the speaker trained on held-out data there."""
        self.keep(zip(sentences, references, pre_explored or [False] * len(sentences), strict=True))

    def compute(self) -> dict[str, Tensor]:
        """Give the scores of everything added."""
        records = self.kept(tuple[str, list[str], bool])
        sentences, references, marks = ([record[column] for record in records] for column in range(3))
        scores = score_instructions(sentences, references, self.metrics) | diversity(sentences)
        return self.as_tensors(scores | {"episodes": len(marks)} | pre_exploration(sum(marks), len(marks), self.quiet))
