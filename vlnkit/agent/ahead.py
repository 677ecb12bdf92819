"""Take the walks of several training steps at once, which needs far fewer calls of the network."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, islice, pairwise
from typing import TYPE_CHECKING, Any, cast

import numpy as np
import torch
from torch import distributed

from vlnkit.agent.context import Context
from vlnkit.agent.rollout import Walk
from vlnkit.agent.walking import Pilot, take_walks, walk
from vlnkit.data.batch import Batch
from vlnkit.env.map_steps import Steps
from vlnkit.utils.precision import reused_casts

if TYPE_CHECKING:
    from vlnkit.agent.follower import Follower

Record = list[dict[str, list[int]]]  # the actions and labels of a step's two walks


def halves(batch: Batch) -> tuple[Batch, Batch]:
    """Split a training batch into the episodes that the teacher walks and those that the agent walks."""
    half = (len(batch) + 1) // 2
    return batch[:half], batch[half:] or batch


class WalksAhead:
    """The teacher's and DAgger's walks of the coming training steps.

    They depend on weights that are gone by then, so a checkpoint holds their moves, for all processes.
    """

    def __init__(self) -> None:
        self._pending: deque[tuple[str, tuple[Walk, Walk]]] = deque()
        self._records: list[dict[str, Record]] = []  # for each coming step, by its batch in each process

    def __reduce__(self) -> Any:
        return WalksAhead, ()  # a copy of an agent, such as a weight average, takes none of these steps

    def take(self, agent: "Follower", batch: Batch, steps: int) -> tuple[Walk, Walk]:
        """Give a training batch's walks. If they are not ready, walk those of ``steps`` batches, from this one on."""
        if self._pending and self._pending[0][0] != _name(batch):  # the loader has gone elsewhere
            self.load_state_dict([])
        if not self._pending:
            self._prepare(agent, batch, steps)
        del self._records[0]
        return self._pending.popleft()[1]

    def state_dict(self) -> list[dict[str, Record]]:
        """Give the pending walks as plain data."""
        return list(self._records)

    def load_state_dict(self, records: list[dict[str, Record]]) -> None:
        """Continue from a checkpoint. Walks whose batches do not come, as under another seed, are dropped."""
        self._pending, self._records = deque(), list(records)

    def _prepare(self, agent: "Follower", batch: Batch, steps: int) -> None:
        batches = [batch, *islice(batch.following(), (len(self._records) or steps) - 1)]
        names = [*map(_name, batches)]
        stored = [step[name] for step, name in zip(self._records, names, strict=False) if name in step]
        if len(stored) == len(batches):
            walks = [_replay(agent, each, record) for each, record in zip(batches, stored, strict=True)]
        else:
            walks = _walk_together(agent, batches)
        self._pending = deque(zip(names, walks, strict=True))
        own = [(name, [*map(_record, pair)]) for name, pair in self._pending]
        everyones: list[Any] = [own]
        if distributed.is_available() and distributed.is_initialized():
            # Now, when all processes are here. Only one of them may be asked for a checkpoint.
            everyones *= distributed.get_world_size()
            distributed.all_gather_object(everyones, own)
        self._records = [dict(step) for step in zip(*everyones, strict=False)]


class _Unbegun:
    """The context of a teacher's walk. Its instructions are encoded only if a subclass's expert asks for more."""

    mode = "teacher"

    def __init__(self, agent: "Follower", batch: Batch) -> None:
        self._agent, self.batch = agent, batch

    @cached_property
    def _begun(self) -> Context:
        return self._agent.begin(self.batch, "teacher")

    def __getattr__(self, name: str) -> Any:
        return getattr(self._begun, name)


def _name(batch: Batch) -> str:
    return " ".join([str(batch.seed), *(episode.instr_id for episode in batch.episodes)])


def _record(walked: Walk) -> dict[str, list[int]]:
    assert walked.labels is not None
    return {"actions": walked.actions.tolist(), "labels": walked.labels.tolist()}


def _walk_together(agent: "Follower", batches: Sequence[Batch]) -> list[tuple[Walk, Walk]]:
    taught, sampled = zip(*map(halves, batches), strict=True)
    with torch.no_grad(), reused_casts():
        teacher = Pilot(agent, cast(Context, _Unbegun(agent, _joined(taught))), "teacher")
        walks = take_walks(teacher, Pilot(agent, agent.begin(_joined(sampled), "sample"), "dagger"))
    return list(zip(_split(walks[0], taught), _split(walks[1], sampled), strict=True))


def _joined(batches: Sequence[Batch]) -> Batch:
    return replace(batches[-1], episodes=[episode for batch in batches for episode in batch.episodes])


def _split(whole: Walk, batches: Sequence[Batch]) -> list[Walk]:
    return [whole.part(*ends) for ends in pairwise(accumulate(map(len, batches), initial=0))]


def _replay(agent: "Follower", batch: Batch, record: Record) -> tuple[Walk, Walk]:
    def again(part: Batch, stored: dict[str, list[int]], teaching: bool) -> Walk:
        actions = iter(stored["actions"])

        def pick(steps: Steps) -> np.ndarray:
            return np.array([*islice(actions, len(steps))])

        return replace(walk(part, agent.checked_limits(part, teaching), pick), labels=np.array(stored["labels"]))

    taught, sampled = halves(batch)
    return again(taught, record[0], True), again(sampled, record[1], False)
