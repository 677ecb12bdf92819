"""What each model does to a batch of items, and how all batches go through one model."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, ClassVar, TypeVar, get_type_hints

import msgspec
import torch

from vlnkit.augment.models import Model
from vlnkit.data.batch import Batch
from vlnkit.data.scenes import Scenes
from vlnkit.errors import InputError
from vlnkit.jobs.journal import Journal, name_of
from vlnkit.jobs.launching import Devices, Results
from vlnkit.metrics.navigation import score_trajectory
from vlnkit.speaker.decoding import Decoding
from vlnkit.utils.precision import fastest_autocast
from vlnkit.world.episode import Item, episodes_of

T = TypeVar("T")
MODEL_MADE = "by-"  # begins the names of the batches that were slow to make


def batched(values: Iterable[T], size: int) -> Iterator[list[T]]:
    """Give lists of ``size`` values, and then the rest."""
    values = iter(values)
    while batch := list(islice(values, size)):
        yield batch


@dataclass(frozen=True)
class Stage:
    """One model's pass over the items, ``batch_size`` sentences at a time."""

    role: ClassVar[str]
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

    role = "speaker"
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

    role = "discriminator"
    threshold: float

    @property
    def record(self) -> dict[str, Any]:
        return self.model.record | {"threshold": self.threshold}

    def passes(self, module: Any, scenes: Scenes, items: list[Item]) -> list[bool]:
        return [chance > self.threshold for chances in module.judge(items, scenes) for chance in chances]


@dataclass(frozen=True)
class Follow(Sieve):
    """Keeps what leads the follower to the goal, by the task's rule of success."""

    role = "follower"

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
    """A job's items after one of its steps, as files in its journal. Each key names all that its batch depends on."""

    journal: Journal
    keys: list[str]

    @classmethod
    def write(cls, journal: Journal, batches: Iterable[list[Item]]) -> "Batches":
        """Keep batches that are quick to make again."""
        keys = []
        for number, batch in enumerate(batches):
            keys.append(f"items-{number}-{name_of(batch)}")
            journal.write(keys[-1], batch)
        return cls(journal, keys)

    def __iter__(self) -> Iterator[list[Item]]:
        return self.journal.results(self.keys, list[Item])

    def through(self, stage: Stage, seed: int, devices: Devices) -> "Batches":
        """Put every batch through a stage, unless an earlier run has. Its model is freed afterwards."""
        record = stage.record
        numbers = {f"{MODEL_MADE}{stage.role}-{n}-{name_of(key, record)}": n for n, key in enumerate(self.keys)}
        advice = "Run again with a lower --batch-size. What is done is kept."
        work = partial(self._work, stage, seed, numbers)
        devices.fill(self.journal, numbers, work, f"batches for the {stage.role}", advice)
        return replace(self, keys=list(numbers))

    def _work(self, stage: Stage, seed: int, numbers: dict[str, int], device: torch.device, keys: list[str]) -> Results:
        if not keys:
            return
        batches = replace(self, keys=[self.keys[numbers[key]] for key in keys])
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            module, scenes = stage.model.load(device)
            with torch.no_grad(), fastest_autocast(device):
                for key, items in zip(keys, batches, strict=True):
                    for scan in {item.scan for item in items}:
                        scenes.view_store.require(scenes.houses[scan])
                    torch.manual_seed(int(name_of(seed, numbers[key]), 16))  # whichever device or run this is
                    made = stage(module, scenes, items)
                    # A model that has learnt from held-out data may pass some of that on, in any house.
                    yield key, [replace(item, pre_explored=True) for item in made] if stage.model.pre_explored else made
