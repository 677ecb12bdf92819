"""What a DataModule hands to a module."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from vlnkit import viz
from vlnkit.data.scenes import Scenes
from vlnkit.files.features.objects import Objects
from vlnkit.tasks import get_task
from vlnkit.world.episode import Episode, Item
from vlnkit.world.house import House


@dataclass(frozen=True)
class Batch:
    """Episodes, and the scenes from which a module reads what it sees as it goes.

    Attributes:
        split: The name under which scores are logged.
        seed: Seeds dropout and sampling in a training step, so that a resumed run repeats them.
        most_objects: How many objects a viewpoint shows. None is all.
        task: The task of a split's episodes. A training batch, which may mix tasks, has none.
        following: Gives the batches that its loader will give after it, so that work for them can be done ahead.
    """

    episodes: list[Episode]
    scenes: Scenes
    split: str = "train"
    seed: int | None = None
    most_objects: int | None = None
    task: str | None = None
    following: Callable[[], Iterable["Batch"]] = field(default=tuple, compare=False)

    def __len__(self) -> int:
        return len(self.episodes)

    def __repr__(self) -> str:
        return f"Batch({len(self):,} episodes of {self.split})"

    def _repr_html_(self) -> str:
        return viz.episodes_html(self.episodes, self.scenes.houses)

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, episodes=self.episodes[rows])

    @property
    def items(self) -> list[Item]:
        """Each episode's item."""
        return [episode.item for episode in self.episodes]

    @property
    def houses(self) -> list[House]:
        """Each episode's house."""
        return [self.scenes.houses[item.scan] for item in self.items]

    @property
    def handedness(self) -> np.ndarray:
        """What multiplies each episode's turns: 1, or -1 if it is mirrored."""
        return np.array([-1 if episode.mirrored else 1 for episode in self.episodes])

    def objects(self, row: int, viewpoint: str) -> Objects:
        """Give the objects that an episode's agent sees at a viewpoint. If its task chooses none, it sees none."""
        item = self.episodes[row].item
        return self.scenes.objects(
            item.scan, viewpoint, self.most_objects if get_task(item.task).chooses_objects else 0
        )

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Stay as it is when Lightning moves batches: features go to the device when they are read."""
        return self
