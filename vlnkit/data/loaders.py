"""Loaders that shard episodes exactly and resume where they stopped."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vlnkit.data.batch import Batch
from vlnkit.world.episode import Episode

STEP, EXTRA, MAIN, VARIATION = range(4)  # the random streams that derive from one seed


@dataclass
class Source:
    """Episodes that make up ``share`` of the training stream, reshuffled after each pass."""

    episodes: Sequence[Episode]
    share: float = 1.0
    _order: tuple[tuple[int, ...], np.ndarray] | None = field(default=None, repr=False)

    def draw(self, count: int, seed: tuple[int, ...]) -> Episode:
        """Give the episode that follows ``count`` earlier draws."""
        passes, place = divmod(count, len(self.episodes))
        key = (*seed, passes)
        if self._order is None or self._order[0] != key:
            self._order = key, np.random.default_rng(key).permutation(len(self.episodes))
        return self.episodes[self._order[1][place]]


@dataclass
class TrainingLoader:
    """An endless stream of full batches. Each depends only on the seed, the position and the rank.

    Attributes:
        template: What every batch shares.
        extra: Episodes that are mixed into ``main`` at their share.
        vary: Redraws what training randomises in an episode, such as its goal.
        window: Batches in one optimiser step. An epoch holds whole windows.
        position: Episodes drawn so far by all ranks together.
    """

    template: Batch
    main: Source
    extra: Source | None
    vary: Callable[[Episode, np.random.Generator], Episode]
    batch_size: int
    seed: int
    rank: int = 0
    world_size: int = 1
    window: int = 1
    position: int = 0

    def __len__(self) -> int:
        episodes = len(self.main.episodes) + (len(self.extra.episodes) if self.extra else 0)
        return math.ceil(episodes / (self.batch_size * self.world_size * self.window)) * self.window

    def __iter__(self) -> Iterator[Batch]:
        for _ in range(len(self)):
            first = self.position + self.rank * self.batch_size
            self.position += self.batch_size * self.world_size
            episodes = [self._episode(place) for place in range(first, first + self.batch_size)]
            seed = int(np.random.SeedSequence((self.seed, STEP, first)).generate_state(1)[0])
            yield replace(self.template, episodes=episodes, seed=seed)

    def first_passes(self) -> Iterator[Episode]:
        """Give every episode once: the main ones and then the extra ones, each in the order of their first draws."""
        for source, stream in ((self.main, MAIN), (self.extra, EXTRA)):
            if source:
                yield from (source.draw(count, (self.seed, stream)) for count in range(len(source.episodes)))

    def state_dict(self) -> dict[str, int]:
        """Give what Lightning stores in a checkpoint."""
        return {"seed": self.seed, "position": self.position}

    def load_state_dict(self, state: dict[str, int]) -> None:
        """Continue from a checkpoint."""
        self.seed, self.position = state["seed"], state["position"]

    def _episode(self, place: int) -> Episode:
        share = self.extra.share if self.extra else 0.0
        extras = math.floor(place * share)
        if self.extra and math.floor((place + 1) * share) > extras:
            episode = self.extra.draw(extras, (self.seed, EXTRA))
        else:
            episode = self.main.draw(place - extras, (self.seed, MAIN))
        return self.vary(episode, np.random.default_rng((self.seed, VARIATION, place)))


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
        for number in range(len(self)):
            first = (number * self.world_size + self.rank) * self.batch_size
            yield self.whole[first : first + self.batch_size]
