"""The DataModules of single tasks."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from vlnkit.data.base import IMAGENET_CLASSES, VLNDataModule
from vlnkit.data.scenes import Scenes
from vlnkit.errors import InputError
from vlnkit.perception import inputs
from vlnkit.tasks import CVDN, R2R, R4R, REVERIE, SOON, RxR, get_task
from vlnkit.world.episode import Episode, Item

VISUAL_GENOME_CLASSES = 1601  # the class logits that follow the object features in DUET's SOON file


class GroundingDataModule(VLNDataModule):
    """A task that ends with choosing an object.

    Args:
        object_features: A store, an HDF5 file or, for REVERIE, a captions folder.
        object_feature_size: The leading columns to read. By default the model's, or else all.
        most_objects: How many objects a viewpoint shows in training, by default 20, or 100 on SOON. Evaluation
            shows all.
        redraw_goals: Send the follower, in training, to any viewpoint that sees the target.
    """

    def __init__(
        self,
        root: str | Path,
        *args: Any,
        object_features: str | Path | None = None,
        object_feature_size: int | None = None,
        most_objects: int | None = None,
        redraw_goals: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(root, *args, **kwargs)
        self.object_features, self.object_feature_size = object_features, object_feature_size
        tasks = self.tasks_with_objects()
        if not tasks and (object_features or object_feature_size or most_objects):
            raise InputError(f"{self.task} has no objects to choose. Leave out the settings for objects.")
        if most_objects is not None and most_objects < 1:
            raise InputError("most_objects must be at least 1.")
        self.most_objects = most_objects or max((get_task(name).most_objects for name in tasks), default=None)
        self.redraw_goals = redraw_goals
        self.log_settings("object_features", "object_feature_size", "most_objects", "redraw_goals")

    def tasks_with_objects(self) -> list[str]:
        """Name those of its tasks that end with choosing an object."""
        return [self.task] if get_task(self.task).chooses_objects else []

    def build_scenes(self) -> Scenes:
        scenes = super().build_scenes()
        if self.object_features is None:
            return scenes
        objects = inputs.open_object_features(self.files, self.object_features, self.caption_encoder)
        view_logits = scenes.view_store.width - scenes.feature_size
        logits = {0, view_logits, IMAGENET_CLASSES, VISUAL_GENOME_CLASSES}
        usual = scenes.feature_size if objects.width == scenes.view_store.width else objects.width
        size = self.object_feature_size or self._fitting_size("object_feature_size", objects, logits) or usual
        return replace(scenes, object_store=objects, object_feature_size=size)

    def check_house(self, scan: str) -> None:
        super().check_house(scan)
        if self.scenes.object_store and self.tasks_with_objects():
            self.scenes.object_store.require(self.scenes.houses[scan])

    def read_items(self, split: str) -> list[Item]:
        items = super().read_items(split)
        if any(item.target and item.target.rows for item in items):
            store = self.scenes.object_store
            if store and store.source.keys() - {"file"}:  # DUET's labels are rows of DUET's own object file
                return [replace(item, target=item.target and replace(item.target, rows={})) for item in items]
        return items

    def vary(self, episode: Episode, random: np.random.Generator) -> Episode:
        item = episode.item
        if self.redraw_goals and item.target:
            episode = replace(
                episode, item=get_task(item.task).redraw_goal(item, self.scenes.houses[item.scan], random)
            )
        return super().vary(episode, random)


class TaskDataModule(GroundingDataModule):
    """Any registered task, such as one that an installed package offers.

    Args:
        task: Its name.
        version: The edition of its data.
    """

    def __init__(self, root: str | Path, *args: Any, task: str, version: int = 1, **kwargs: Any) -> None:
        self.task, self.version = task, version
        super().__init__(root, *args, **kwargs)
        self.log_settings("task", "version")


class R2RDataModule(VLNDataModule):
    """Room-to-Room (Anderson et al., 2018): follow step-by-step directions."""

    task = R2R.name


class R4RDataModule(VLNDataModule):
    """Room-for-Room (Jain et al., 2019): follow two of R2R's paths in turn. Splits without a file are made from R2R."""

    task = R4R.name


class RxRDataModule(VLNDataModule):
    """Room-Across-Room (Ku et al., 2020): follow long instructions in English, Hindi or Telugu."""

    task = RxR.name


class CVDNDataModule(VLNDataModule):
    """CVDN (Thomason et al., 2019): get closer to a goal room, from a dialogue about the way."""

    task = CVDN.name


class REVERIEDataModule(GroundingDataModule):
    """REVERIE (Qi et al., 2020): find a remote object from a short request.

    Args:
        version: 1 reads ``REVERIE/``, as DUET does, and 2 reads ``REVERIE_v2/``.
    """

    task = REVERIE.name

    def __init__(self, root: str | Path, *args: Any, version: int = 1, **kwargs: Any) -> None:
        super().__init__(root, *args, **kwargs)
        self.version = version
        self.log_settings("version")


class SOONDataModule(GroundingDataModule):
    """SOON (Zhu et al., 2021): find an object from a description of it and of its surroundings."""

    task = SOON.name


def datamodule_for(task: str) -> tuple[type[VLNDataModule], dict[str, Any]]:
    """Give the DataModule of a registered task, and the arguments that make it that task's."""
    kinds = (*VLNDataModule.__subclasses__(), *GroundingDataModule.__subclasses__())
    own = (kind for kind in kinds if kind.__module__ == __name__ and vars(kind).get("task") == get_task(task).name)
    return next(((kind, {}) for kind in own), (TaskDataModule, {"task": task}))
