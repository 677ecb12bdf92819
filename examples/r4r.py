"""Add a dataset and an expert: Room-for-Room (Jain et al., 2019), whose paths are not the shortest.

cd examples && vlnkit fit --config r2r-captions --data.root DIR --data r4r.R4RDataModule --model r4r.PathAgent
"""

from collections import defaultdict
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from vlnkit import R2RDataModule, WPCLAgent
from vlnkit.agent import Context, Steps, next_on_path
from vlnkit.world import Instruction, Item

JOINING_DISTANCE = 3.0


class R4RDataModule(R2RDataModule):
    """Joins two R2R paths wherever the first ends near the start of the second.

    The authors' script counts 0.03% more paths in train and 0.2% fewer in val unseen. To compare with their
    results, give its files to R2RDataModule as splits.
    """

    def read_items(self, split: str) -> list[Item]:
        by_house = defaultdict(list)
        for item in super().read_items(split):
            by_house[item.scan].append(item)
        joined = []
        for scan, items in by_house.items():
            house = self.files.houses[scan]
            for first, second in product(items, items):
                if house.distances[house.index(first.path[-1]), house.index(second.path[0])] <= JOINING_DISTANCE:
                    path = first.path[:-1] + house.shortest_path(first.path[-1], second.path[0]) + second.path[1:]
                    texts = (f"{one.strip()} {two}" for one, two in product(first.references, second.references))
                    instructions = tuple(map(Instruction, texts))
                    joined.append(replace(first, id=f"{first.id}-{second.id}", path=path, instructions=instructions))
        return joined


class PathAgent(WPCLAgent):
    """Is taught to rejoin the annotated path after a mistake, where the usual expert would cut to the goal."""

    selection_score = "ndtw"

    def __init__(self, step_limit: int | None = None, **settings: Any) -> None:
        super().__init__(step_limit=step_limit or 30, **settings)

    def expert(self, context: Context, steps: Steps) -> np.ndarray:
        return next_on_path(context.batch, steps)
