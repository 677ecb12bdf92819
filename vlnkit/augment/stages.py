"""What each model does to a batch of items, and how all batches go through one model."""

import gc
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, ClassVar, TypeVar, get_type_hints

import msgspec
import torch
from lightning.fabric import Fabric
from tqdm import tqdm

from vlnkit.augment.models import Model
from vlnkit.data.batch import Batch
from vlnkit.data.scenes import Scenes
from vlnkit.errors import InputError
from vlnkit.jobs.journal import Journal
from vlnkit.jobs.launching import run_on_devices
from vlnkit.metrics.navigation import score_trajectory
from vlnkit.speaker.decoding import Decoding
from vlnkit.utils.precision import fastest_autocast
from vlnkit.utils.progress import say
from vlnkit.world.episode import Item, episodes_of

T = TypeVar("T")
MODEL_MADE = "by-"  # begins the names of the batches that were slow to make


def batched(values: Iterable[T], size: int) -> Iterator[list[T]]:
    """Give lists of ``size`` values, and then the rest."""
    values = iter(values)
    while batch := list(islice(values, size)):
        yield batch


def fingerprint(*settings: object) -> str:
    """Name plain data by eight hexadecimal digits."""
    return hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()[:8]


@dataclass(frozen=True)
class Stage:
    """One model's pass over the items, ``batch_size`` sentences at a time."""

    role: ClassVar[str]
    title: ClassVar[str]
    model: Model
    batch_size: int

    @property
    def record(self) -> dict[str, Any]:
        """All that decides its results."""
        return self.model.record

    def __call__(self, module: Any, scenes: Scenes, items: list[Item]) -> list[Item]:
        raise NotImplementedError


@dataclass(frozen=True)
class Speak(Stage):
    """Gives each item its instructions."""

    role, title = "speaker", "Speaking"
    decoding: Mapping[str, Any]

    def __post_init__(self) -> None:
        kinds = get_type_hints(Decoding)
        for name, value in self.decoding.items():
            if name not in kinds:
                raise InputError(f"There is no decoding setting {name}. Choose from {', '.join(kinds)}.")
            try:
                msgspec.convert(value, kinds[name])
            except msgspec.ValidationError as error:
                raise InputError(f"The decoding setting {name} cannot be {value!r}. {error}.") from None

    @property
    def record(self) -> dict[str, Any]:
        return self.model.record | {"decoding": dict(self.decoding)}

    @property
    def paths_at_once(self) -> int:
        """How many paths make a batch of sentences."""
        return max(1, self.batch_size // max(self.decoding["instructions_per_path"], self.decoding.get("beams", 1)))

    def __call__(self, module: Any, scenes: Scenes, items: list[Item]) -> list[Item]:
        batches = batched(items, self.paths_at_once)
        return [item for batch in batches for item in module.speak(batch, scenes, **self.decoding)]


@dataclass(frozen=True)
class Sieve(Stage):
    """Drops the instructions that fail a test, and the items that are left without any."""

    def passes(self, module: Any, scenes: Scenes, items: list[Item]) -> list[bool]:
        """Give the verdict on each instruction."""
        raise NotImplementedError

    def __call__(self, module: Any, scenes: Scenes, items: list[Item]) -> list[Item]:
        per_path = max((len(item.instructions) for item in items), default=1)
        batches = batched(items, max(1, self.batch_size // per_path))
        return keep(items, (passed for batch in batches for passed in self.passes(module, scenes, batch)))


@dataclass(frozen=True)
class Judge(Sieve):
    """Keeps what the discriminator takes for real with more than the probability ``threshold``."""

    role, title = "discriminator", "Judging"
    threshold: float = 0.5

    @property
    def record(self) -> dict[str, Any]:
        return self.model.record | {"threshold": self.threshold}

    def passes(self, module: Any, scenes: Scenes, items: list[Item]) -> list[bool]:
        return [chance > self.threshold for chances in module.judge(items, scenes) for chance in chances]


@dataclass(frozen=True)
class Follow(Sieve):
    """Keeps what leads the follower to the goal, by the task's rule of success."""

    role, title = "follower", "Following"

    def passes(self, module: Any, scenes: Scenes, items: list[Item]) -> list[bool]:
        batch = Batch(episodes_of(items), scenes)
        walks = module.rollout(batch).trajectories
        return [score_trajectory(*one)["sr"] > 0 for one in zip(walks, batch.episodes, batch.houses, strict=True)]


def keep(items: Iterable[Item], verdicts: Iterable[bool]) -> list[Item]:
    """Give the items with only their instructions whose verdict, taken in order, is True."""
    verdicts = iter(verdicts)
    kept = ((item, tuple(one for one in item.instructions if next(verdicts))) for item in items)
    return [replace(item, instructions=instructions) for item, instructions in kept if instructions]


@dataclass(frozen=True)
class Batches:
    """A job's items after one of its steps, as ``count`` files in its journal."""

    journal: Journal
    name: str
    count: int

    @classmethod
    def write(cls, journal: Journal, name: str, batches: Iterable[list[Item]]) -> "Batches":
        """Keep batches that are quick to make again."""
        count = 0
        for count, batch in enumerate(batches, start=1):
            journal.write(f"{name}-{count - 1}", batch)
        return cls(journal, name, count)

    def key(self, number: int) -> str:
        """Name a batch in the journal."""
        return f"{self.name}-{number}"

    def __getitem__(self, number: int) -> list[Item]:
        return next(self.journal.results([self.key(number)], list[Item]))[1]

    def __iter__(self) -> Iterator[list[Item]]:
        return (self[number] for number in range(self.count))

    def through(self, stage: Stage, seed: int, devices: int, accelerator: str) -> "Batches":
        """Put every batch through a stage, unless an earlier run has. Its model is freed afterwards."""
        done = replace(self, name=f"{MODEL_MADE}{stage.role}-{fingerprint(self.name, stage.record)}")
        pending = [number for number in range(self.count) if done.key(number) not in self.journal]
        if len(pending) < self.count:
            say(f"Resuming: the {stage.role} has done {self.count - len(pending):,} of {self.count:,} batches.")
        if pending:
            self.journal.take_faults()
            work = partial(self._work, stage=stage, done=done, pending=pending, seed=seed)
            advice = "Run again with a lower --batch-size. What is done is kept."
            run_on_devices(work, min(devices, len(pending)), accelerator, self.journal.write_fault, advice)
            gc.collect()
            torch.cuda.empty_cache()
            if faults := self.journal.take_faults():
                raise InputError("\n".join(faults))
        return done

    def _work(self, fabric: Fabric, stage: Stage, done: "Batches", pending: list[int], seed: int) -> None:
        device = fabric.device
        share = pending[fabric.global_rank :: fabric.world_size]  # equal, so the first one's time left is the job's
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            module, scenes = stage.model.load(device)
            with torch.no_grad(), fastest_autocast(device):
                for number in tqdm(share, stage.title, unit="batch", disable=not fabric.is_global_zero):
                    items = self[number]
                    for scan in {item.scan for item in items}:
                        scenes.view_store.require(scenes.houses[scan])
                    torch.manual_seed(int(fingerprint(seed, number), 16))  # whichever device or run this is
                    self.journal.write(done.key(number), stage(module, scenes, items))
