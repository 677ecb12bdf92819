"""Everything there is to see in the houses."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from vlnkit.errors import InputError
from vlnkit.files.features.lists import ObjectLists
from vlnkit.files.features.objects import Objects, ObjectStore
from vlnkit.files.features.store import Store
from vlnkit.files.features.views import FeatureStore
from vlnkit.world.house import House


@dataclass(frozen=True)
class Scenes:
    """The houses, with their view features and, where given, object features and object lists.

    Attributes:
        feature_size: The leading columns of the view store that are features. The rest may be class logits.
        object_feature_size: The same for the object store.
    """

    houses: Mapping[str, House]
    view_store: FeatureStore
    feature_size: int
    object_store: ObjectStore | None = None
    object_feature_size: int = 0
    object_lists: ObjectLists | None = None

    def __post_init__(self) -> None:
        _check_width(self.view_store, self.feature_size, "feature_size")
        if self.object_store:
            _check_width(self.object_store, self.object_feature_size, "object_feature_size")

    def views(self, scan: str, viewpoint: str) -> np.ndarray:
        """Give a viewpoint's features, ``[36, feature_size]``."""
        return self.view_store.views(scan, viewpoint)[:, : self.feature_size]

    def objects(self, scan: str, viewpoint: str, most: int | None = None) -> Objects:
        """Give the first ``most`` objects at a viewpoint. Without object features there are none."""
        if self.object_store is None:
            return Objects([], np.empty((0, 0), np.float32), np.empty((0, 2)), np.empty((0, 2)))
        objects = self.object_store.objects(scan, viewpoint, most)
        return objects._replace(features=objects.features[:, : self.object_feature_size])


def _check_width(store: Store, size: int, setting: str) -> None:
    if not 0 < size <= store.width:
        raise InputError(
            f"{store.origin} has {store.kind} features of width {store.width}, but "
            f"{setting} is {size}. Set {setting} to the features' width, on the DataModule and the model."
        )
