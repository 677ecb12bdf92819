"""What agents see where they stand, laid out as tokens."""

from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from vlnkit.agent.maps import look_around
from vlnkit.agent.speed.packing import Packing, join_padded, lengths_to_mask, stack_on, to_tensor
from vlnkit.agent.steps import Steps
from vlnkit.data.batch import Batch
from vlnkit.files.features.objects import Objects
from vlnkit.world.geometry import COLUMNS, LEVEL_VIEWS, VIEW_ELEVATIONS, VIEW_HEADINGS, angle_features

ViewLayout = Literal["views", "sectors"]
VIEW, CANDIDATE, OBJECT = 0, 1, 2


class Panoramas:
    """One panorama for each decision: its candidates, then the views that no candidate uses, then its objects.

    In the ``sectors`` layout the 12 headings take the place of the 36 views.

    Attributes:
        poses: Each panorama's scan, viewpoint and the view faced.
        handedness: 1, or -1 where the panorama is seen in a mirror, ``[D]``.
        objects: Each panorama's objects.
        mask: True for real tokens, ``[D, L]``.
        kinds: VIEW, CANDIDATE or OBJECT, ``[D, L]``.
        sources: The view, sector or object that each token shows, ``[D, L]``.
        locations: Direction from the view faced, and size, ``[D, L, 7]``.
    """

    def __init__(
        self, batch: Batch, steps: Steps, layout: ViewLayout, with_objects: bool, device: torch.device
    ) -> None:
        self.scenes, self.device = batch.scenes, device
        scans = [batch.episodes[episode].item.scan for episode in steps.episode]
        houses = [batch.scenes.houses[scan] for scan in scans]
        names = [house.viewpoints[row] for house, row in zip(houses, steps.viewpoint, strict=True)]
        self.poses = list(zip(scans, names, steps.facing.tolist(), strict=True))
        self.handedness = batch.handedness[steps.episode]
        self.objects: list[Objects] = []

        sight = look_around(houses, steps.viewpoint)
        views = slice(None) if layout == "views" else LEVEL_VIEWS
        headings, elevations = (np.tile(angles[views], (len(steps), 1)) for angles in (VIEW_HEADINGS, VIEW_ELEVATIONS))
        seen_in, real = sight.view if layout == "views" else sight.view % COLUMNS, sight.neighbour >= 0
        unused = np.ones_like(headings, bool)
        unused[np.nonzero(real)[0], seen_in[real]] = False
        # Each part: which are real, their kind, source, heading and elevation, and their height and width.
        parts: list[tuple[Any, ...]] = [
            (real, CANDIDATE, seen_in, sight.heading, sight.elevation, 1, 1),
            (unused, VIEW, np.arange(unused.shape[1]), headings, elevations, 1, 1),
        ]
        if with_objects:
            self.objects = [batch.scenes.objects(scan, name, batch.most_objects) for scan, name, _ in self.poses]
            shown = lengths_to_mask(np.array([len(objects.ids) for objects in self.objects]))
            geometry = join_padded([np.hstack([objects.directions, objects.sizes])[None] for objects in self.objects])
            parts.append((shown, OBJECT, np.arange(shown.shape[1]), *geometry.transpose(2, 0, 1)))

        table = np.concatenate([np.stack(np.broadcast_arrays(*part), axis=2) for part in parts], axis=1)
        present = table[..., 0] > 0
        self.mask = lengths_to_mask(present.sum(axis=1))
        tokens = np.zeros((*self.mask.shape, table.shape[2]))
        tokens[self.mask] = table[present]
        _, kinds, sources, heading, elevation, height, width = tokens.transpose(2, 0, 1)
        self.kinds, self.sources = kinds.astype(int), sources.astype(int)
        sizes = np.stack([height, width, height * width], axis=2)
        self.locations = np.concatenate(
            [angle_features(heading, elevation, steps.facing[:, None]), sizes], axis=2, dtype=np.float32
        )
        self.locations[..., 0] *= self.handedness[:, None]

    @cached_property
    def packing(self) -> Packing:
        """Moves between the real tokens and ``[D, L]``."""
        return Packing.of_mask(self.mask, self.device)

    @cached_property
    def view_features(self) -> Tensor:
        """``[D, 36, feature_size]``."""
        return stack_on([self.scenes.views(scan, name) for scan, name, _ in self.poses], self.device).float()

    @cached_property
    def object_features(self) -> Tensor:
        """All panoramas' objects in turn, ``[objects, object_feature_size]``."""
        return to_tensor(np.concatenate([objects.features for objects in self.objects]), self.device).float()
