"""Loaders that shard episodes exactly and resume where they stopped."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import count as count_from

import numpy as np

from vlnkit.data.batch import Batch
from vlnkit.world.episode import Episode

STEP, EXTRA, MAIN, VARIATION, ORDER = range(5)  # the random streams that derive from one seed
Seed = tuple[int, ...]


@lru_cache(maxsize=64)
def _permutation(seed: Seed, size: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(size)


@dataclass
class Pool:
    """Episodes that are drawn in a new order on each pass. ``stream`` tells its orders from other pools'."""

    episodes: Sequence[Episode]
    stream: Seed = (MAIN,)

    @property
    def pools(self) -> list["Pool"]:
        return [self]

    def draw(self, count: int, seed: int) -> Episode:
        """Give the episode that follows ``count`` earlier draws."""
        passes, place = divmod(count, len(self.episodes))
        return self.episodes[_permutation((seed, *self.stream, passes), len(self.episodes))[place]]


@dataclass
class Mix:
    """Two streams in one, of which ``second`` has exactly its ``share``.

    Attributes:
        shuffled: Shuffle each run of this many draws. In a fixed rhythm, a task might always get the teacher's walk.
    """

    first: "Pool | Mix"
    second: "Pool | Mix"
    share: float
    shuffled: int = 1

    @property
    def pools(self) -> list[Pool]:
        return self.first.pools + self.second.pools

    def draw(self, count: int, seed: int) -> Episode:
        """Give the episode that follows ``count`` earlier draws."""
        if self.shuffled > 1:
            run, place = divmod(count, self.shuffled)
            count += int(_permutation((seed, ORDER, run), self.shuffled)[place]) - place
        seconds = math.floor(count * self.share)
        if math.floor((count + 1) * self.share) > seconds:
            return self.second.draw(seconds, seed)
        return self.first.draw(count - seconds, seed)


@dataclass
class TrainingLoader:
    """An endless stream of full batches. Each depends only on the seed, the position and the rank.

    Attributes:
        template: What every batch shares.
        vary: Redraws what training randomises in an episode, such as its goal.
        window: Batches in one optimiser step. An epoch holds whole windows.
        overfit: Repeat this many batches, or this share of an epoch's, as the Trainer's ``overfit_batches`` asks.
        position: Episodes drawn so far by all ranks together.
    """

    template: Batch
    stream: Pool | Mix
    vary: Callable[[Episode, np.random.Generator], Episode]
    batch_size: int
    seed: int
    rank: int = 0
    world_size: int = 1
    window: int = 1
    overfit: float = 0
    position: int = 0
    _drawn_ahead: dict[tuple[int, int], Batch] = field(default_factory=dict, init=False, repr=False, compare=False)

    def __len__(self) -> int:
        episodes = sum(len(pool.episodes) for pool in self.stream.pools)
        return math.ceil(episodes / (self.batch_size * self.world_size * self.window)) * self.window

    def __iter__(self) -> Iterator[Batch]:
        for _ in range(len(self)):
            batch = self._drawn_ahead.pop((self.seed, self.position), None) or self._batch(self.position)
            self.position += self._stride
            yield batch

    def state_dict(self) -> dict[str, int]:
        """Give what Lightning stores in a checkpoint."""
        return {"seed": self.seed, "position": self.position}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Continue from a checkpoint."""
        self.seed, self.position = state["seed"], state["position"]

    @property
    def _stride(self) -> int:
        return self.batch_size * self.world_size

    def _batch(self, position: int) -> Batch:
        repeated = self.overfit if isinstance(self.overfit, int) else int(self.overfit * len(self))
        first = (position % (repeated * self._stride) if repeated else position) + self.rank * self.batch_size
        episodes = [self._episode(place) for place in range(first, first + self.batch_size)]
        seed = int(np.random.SeedSequence((self.seed, STEP, first)).generate_state(1)[0])
        return replace(self.template, episodes=episodes, seed=seed, following=partial(self._batches_after, position))

    def _batches_after(self, position: int) -> Iterator[Batch]:
        for later in count_from(position + self._stride, self._stride):
            if (self.seed, later) not in self._drawn_ahead:
                self._drawn_ahead[self.seed, later] = self._batch(later)
            yield self._drawn_ahead[self.seed, later]

    def _episode(self, place: int) -> Episode:
        return self.vary(self.stream.draw(place, self.seed), np.random.default_rng((self.seed, VARIATION, place)))


@dataclass
class EvaluationLoader:
    """Every episode of ``whole`` once. Ranks get equally many batches, so the last may be empty."""

    whole: Batch
    batch_size: int
    rank: int = 0
    world_size: int = 1

    def __len__(self) -> int:
        return math.ceil(len(self.whole) / (self.batch_size * self.world_size))

    def __iter__(self) -> Iterator[Batch]:
        return self._batches_from(0)

    def _batches_from(self, start: int) -> Iterator[Batch]:
        for number in range(start, len(self)):
            first = (number * self.world_size + self.rank) * self.batch_size
            yield replace(
                self.whole[first : first + self.batch_size], following=partial(self._batches_from, number + 1)
            )
