"""What agents see where they stand, laid out as tokens."""

from functools import cached_property, lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vlnkit.agent.speed.packing import Packing, lengths_to_mask, to_tensor
from vlnkit.agent.speed.view_table import features_at, to_sectors
from vlnkit.data.batch import Batch
from vlnkit.env.atlas import Atlas
from vlnkit.env.map_steps import Steps
from vlnkit.files.features.objects import Objects
from vlnkit.utils.padding import join_padded
from vlnkit.world.geometry import COLUMNS, LEVEL_VIEWS, VIEW_ELEVATIONS, VIEW_HEADINGS, angle_features
from vlnkit.world.house import House

ViewLayout = Literal["views", "sectors"]
VIEW, CANDIDATE, OBJECT = 0, 1, 2


def atlas_of(batch: Batch) -> Atlas:
    """Give the tables of a batch's houses. Every step of a rollout asks for them, so the latest are kept."""
    return _atlas(frozenset(batch.houses))


@lru_cache(maxsize=4)
def _atlas(houses: frozenset[House]) -> Atlas:
    return Atlas(houses)


class _Tokens(NamedTuple):
    """Tokens of one kind. Each field broadcasts to ``[D, tokens]``."""

    real: Any
    kind: Any
    source: Any
    heading: Any
    elevation: Any
    height: Any = 1
    width: Any = 1


class Panoramas:
    """One panorama for each decision: its candidates, then the views that no candidate uses, then its objects.

    In the ``sectors`` layout the 12 headings take the place of the 36 views.

    Attributes:
        poses: Each panorama's scan, viewpoint and the view faced.
        handedness: 1, or -1 where the panorama is seen in a mirror, ``[D]``.
        objects: Each panorama's objects. An episode whose task chooses none has none.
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

        atlas = atlas_of(batch)
        sight = atlas.sightlines(atlas.first_places(scans) + steps.viewpoint)
        views = slice(None) if layout == "views" else LEVEL_VIEWS
        seen_in, real = sight.view if layout == "views" else sight.view % COLUMNS, sight.neighbour >= 0
        unused = np.ones((len(steps), len(VIEW_HEADINGS[views])), bool)
        unused[np.nonzero(real)[0], seen_in[real]] = False
        parts = [
            _Tokens(real, CANDIDATE, source=seen_in, heading=sight.heading, elevation=sight.elevation),
            _Tokens(unused, VIEW, np.arange(unused.shape[1]), VIEW_HEADINGS[views], VIEW_ELEVATIONS[views]),
        ]
        if with_objects:
            self.objects = [batch.objects(row, name) for row, name in zip(steps.episode.tolist(), names, strict=True)]
            parts.append(_object_tokens(self.objects))

        self.mask, tokens = _close_up(parts)
        self.kinds, self.sources = tokens.kind.astype(int), tokens.source.astype(int)
        angles = angle_features(tokens.heading, tokens.elevation, steps.facing[:, None])
        sizes = np.stack([tokens.height, tokens.width, tokens.height * tokens.width], axis=2)
        self.locations = np.concatenate([angles, sizes], axis=2, dtype=np.float32)
        self.locations[..., 0] *= self.handedness[:, None]

    @cached_property
    def packing(self) -> Packing:
        """Moves between the real tokens and ``[D, L]``."""
        return Packing.of_mask(self.mask, self.device)

    @cached_property
    def view_features(self) -> Tensor:
        """``[D, 36, feature_size]``."""
        return features_at(self.scenes, [pose[:2] for pose in self.poses], False, self.device)

    @property
    def sector_features(self) -> Tensor:
        """Their mean over the elevations, ``[D, 12, feature_size]``."""
        if "view_features" in vars(self):  # which a hook may have changed
            return to_sectors(self.view_features)
        return features_at(self.scenes, [pose[:2] for pose in self.poses], True, self.device)

    @cached_property
    def object_features(self) -> Tensor:
        """All panoramas' objects in turn, ``[objects, object_feature_size]``."""
        shown = [objects for objects in self.objects if objects.ids] or self.objects[:1]
        return to_tensor(np.concatenate([objects.features for objects in shown]), self.device).float()


def _object_tokens(seen: list[Objects]) -> _Tokens:
    real = lengths_to_mask(np.array([len(objects.ids) for objects in seen]))
    heading, elevation = join_padded([objects.directions[None] for objects in seen]).transpose(2, 0, 1)
    height, width = join_padded([objects.sizes[None] for objects in seen]).transpose(2, 0, 1)
    return _Tokens(real, OBJECT, np.arange(real.shape[1]), heading, elevation, height, width)


def _close_up(parts: list[_Tokens]) -> tuple[np.ndarray, _Tokens]:
    """Put each row's real tokens side by side, with zeros after them. Give their mask too."""
    table = np.concatenate([np.stack(np.broadcast_arrays(*part)) for part in parts], axis=2)
    real = _Tokens(*table).real > 0
    mask = lengths_to_mask(real.sum(axis=1))
    closed = np.zeros((len(table), *mask.shape))
    closed[:, mask] = table[:, real]
    return mask, _Tokens(*closed)
