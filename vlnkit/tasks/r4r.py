"""Room-for-Room (Jain et al., 2019)."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from vlnkit.tasks.base import Task
from vlnkit.tasks.r2r import R2R
from vlnkit.tasks.sources import Part
from vlnkit.world.episode import Instruction, Item
from vlnkit.world.house import House

JOINING_DISTANCE = 3.0  # metres


class R4R(Task):
    """Follow two of R2R's paths in turn, where the first ends near the start of the second."""

    name = "r4r"
    splits = ("train", "val_seen", "val_unseen")
    made_from = R2R.name
    step_limit = 30
    revisits = True
    selection_score = "ndtw"

    def downloads(self, version: int = 1) -> list[Part]:
        return R2R().downloads()

    def make_items(self, items: Sequence[Item], houses: Mapping[str, House]) -> list[Item]:
        by_house = defaultdict(list)
        for item in items:
            by_house[item.scan].append(item)
        joined: list[Item] = []
        for scan, paths in by_house.items():
            house = houses[scan]
            starts, ends = ([house.index(item.path[end]) for item in paths] for end in (0, -1))
            for one, other in np.argwhere(house.distances[np.ix_(ends, starts)] <= JOINING_DISTANCE).tolist():
                first, second = paths[one], paths[other]
                path = first.path[:-1] + house.shortest_path(first.path[-1], second.path[0]) + second.path[1:]
                texts = tuple(Instruction(lead + rest) for lead in first.references for rest in second.references)
                marked = first.pre_explored or second.pre_explored
                joined.append(Item(self.name, str(len(joined)), scan, path, first.heading, texts, None, marked))
        return joined
