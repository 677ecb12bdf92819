"""View features that stay on the device, in the form in which a layout reads them."""

from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from vlnkit.agent.speed.packing import stack_on, to_tensor
from vlnkit.data.scenes import Scenes
from vlnkit.world.geometry import COLUMNS, ROWS, VIEWS

MOST_BYTES = 2**30  # all of Matterport3D takes 0.6 GB at width 768 in float16
_tables: WeakKeyDictionary[Any, dict[Any, "ViewTable"]] = WeakKeyDictionary()


def to_sectors(views: Tensor) -> Tensor:
    """Average ``[D, 36, width]`` over the elevations, ``[D, 12, width]``."""
    return views.float().unflatten(1, (ROWS, COLUMNS)).mean(dim=1)


def features_at(scenes: Scenes, places: Sequence[tuple[str, str]], sectors: bool, device: torch.device) -> Tensor:
    """Give the views or the sectors at each scan and viewpoint, ``[D, 36 or 12, feature_size]``."""
    tables, kind = _tables.setdefault(scenes.view_store, {}), (type(scenes), scenes.feature_size, sectors, device)
    if kind not in tables or len(places) > len(tables[kind].features):
        tables[kind] = ViewTable(scenes, sectors, device, len(places))
    return tables[kind].read(scenes, places).float()


class ViewTable:
    """The viewpoints that have been seen, each of which is sent once. When the table is full, it starts anew."""

    def __init__(self, scenes: Scenes, sectors: bool, device: torch.device, least_rows: int) -> None:
        store, shape = scenes.view_store, (COLUMNS if sectors else VIEWS, scenes.feature_size)
        dtype = torch.float32 if sectors else getattr(torch, store.rows.dtype.name)
        rows = min(len(store.spans), MOST_BYTES // (shape[0] * shape[1] * dtype.itemsize))
        with torch.inference_mode(False):  # training reads what validation has filled in
            self.features = torch.empty(max(rows, least_rows), *shape, dtype=dtype, device=device)
        self.sectors = sectors
        self._rows: dict[tuple[str, str], int] = {}

    def read(self, scenes: Scenes, places: Sequence[tuple[str, str]]) -> Tensor:
        """Give the rows of some scans and viewpoints."""
        device, rows = self.features.device, self._rows
        new = dict.fromkeys(place for place in places if place not in rows)
        if len(rows) + len(new) > len(self.features):
            rows.clear()
            new = dict.fromkeys(places)
        if new:
            views, room = (
                stack_on([scenes.views(*place) for place in new], device),
                range(len(rows), len(rows) + len(new)),
            )
            self.features[room.start : room.stop] = to_sectors(views) if self.sectors else views
            rows.update(zip(new, room, strict=True))
        return self.features.index_select(0, to_tensor(np.array([rows[place] for place in places]), device))
