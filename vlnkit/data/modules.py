"""The DataModules of R2R, REVERIE and SOON. Each serves the follower and the speaker."""

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from lightning import LightningDataModule

from vlnkit.data.batch import Batch
from vlnkit.data.loaders import EvaluationLoader, Source, TrainingLoader
from vlnkit.data.needs import DataNeeds
from vlnkit.data.scenes import Scenes
from vlnkit.errors import InputError
from vlnkit.files.features.store import Store
from vlnkit.files.root import DUET_VIEWS, DataRoot, require_answers, require_instructions
from vlnkit.perception import inputs
from vlnkit.perception.sentences import DEFAULT_ENCODER
from vlnkit.world.episode import Episode, Item, Task, episodes_of
from vlnkit.world.mirror import mirror

IMAGENET_CLASSES, VISUAL_GENOME_CLASSES = 1000, 1601  # the class logits that follow the features in DUET's files


class VLNDataModule(LightningDataModule):
    """Episodes and scenes from a data root. Only the splits in use must exist.

    File names may be absolute, or relative to the root, to DUET's feature folders or to the working folder.

    Args:
        root: The publishers' files, or DUET's ``datasets`` folder. It may be read-only.
        view_features: A store, an HDF5 or TSV file, or a captions folder.
        feature_size: The leading columns to read. By default the model's, or else all.
        object_lists: A file from ``vlnkit objects``, or a captions folder.
        batch_size: Episodes in each of a training step's passes, on each process.
        predict_split: What ``predict`` runs on. Any split may also be the name of an annotation file.
        eval_batch_size: Episodes in an evaluation batch. By default ``batch_size``.
        train_split: What ``fit`` trains on.
        val_splits: What ``validate`` scores. By default those of the benchmark's that exist.
        test_split: What ``test`` scores.
        extra_annotations: More files to train on, such as a speaker's.
        extra_share: Their share of the training episodes. By default their share of all episodes.
        caption_encoder: The sentence encoder that turns captions into features.
        seed: Decides the training order. By default the seed given to ``seed_everything``, or 0.
        mirror: Also train the follower on each episode of ``train_split`` with left and right exchanged.
    """

    task: ClassVar[Task]
    benchmark_val_splits: ClassVar[tuple[str, ...]] = ("val_seen", "val_unseen")
    version = 1
    most_objects: int | None = None

    def __init__(
        self,
        root: str | Path,
        view_features: str | Path = DUET_VIEWS,
        feature_size: int | None = None,
        object_lists: str | Path | None = None,
        batch_size: int = 8,
        predict_split: str = "test",
        eval_batch_size: int | None = None,
        train_split: str = "train",
        val_splits: Sequence[str] | None = None,
        test_split: str = "test",
        extra_annotations: Sequence[str | Path] = (),
        extra_share: float | None = None,
        caption_encoder: str = DEFAULT_ENCODER,
        seed: int | None = None,
        mirror: bool = False,
    ) -> None:
        super().__init__()
        if batch_size < 1 or (eval_batch_size is not None and eval_batch_size < 1):
            raise InputError("batch_size and eval_batch_size must be at least 1.")
        if extra_share is not None and not (extra_annotations and 0 <= extra_share <= 1):
            raise InputError("extra_share needs extra_annotations, and must lie between 0 and 1.")
        self.root = root
        self.view_features, self.feature_size, self.caption_encoder = view_features, feature_size, caption_encoder
        self.object_lists = object_lists
        self.batch_size, self.eval_batch_size = batch_size, eval_batch_size or batch_size
        self.train_split, self.test_split, self.predict_split = train_split, test_split, predict_split
        self.val_splits = [val_splits] if isinstance(val_splits, str) else val_splits
        self.extra_annotations = [extra_annotations] if isinstance(extra_annotations, str | Path) else extra_annotations
        self.extra_share = extra_share
        self.seed, self.mirror = seed, mirror
        self._items: dict[str, list[Item]] = {}
        self._module: object = None

    @cached_property
    def files(self) -> DataRoot:
        """The data root."""
        return DataRoot(self.root, self.task, self.version)

    @cached_property
    def scenes(self) -> Scenes:
        """What there is to see."""
        return self.build_scenes()

    def scenes_for(self, module: object) -> Scenes:
        """Give what there is to see, at the widths that a module reads, without a Trainer."""
        self._module = module
        return self.build_scenes()

    def build_scenes(self) -> Scenes:
        """Open the houses, the features and the object lists."""
        houses = self.files.houses
        views = inputs.open_view_features(self.files, self.view_features, self.caption_encoder)
        lists = inputs.open_object_lists(self.files, self.object_lists) if self.object_lists else None
        size = self.feature_size or self._fitting_size("feature_size", views, {0, IMAGENET_CLASSES}) or views.width
        return Scenes(houses, views, size, object_lists=lists)

    def read_items(self, split: str) -> list[Item]:
        """Read a split. Override this to add a dataset."""
        return self.files.items(split)

    def items(self, split: str) -> list[Item]:
        """Give a split's items, which are read once."""
        if split not in self._items:
            self._items[split] = self.read_items(split)
        return self._items[split]

    def vary(self, episode: Episode, random: np.random.Generator) -> Episode:
        """Redraw whatever the follower's training randomises in an episode."""
        return episode

    def batch(self, split: str, per_item: bool = False) -> Batch:
        """Give a whole split as one batch, to slice: an episode for each instruction, or for each item."""
        items = self._usable_items(split, per_item)
        episodes = [Episode(item.id, item) for item in items] if per_item else episodes_of(items)
        return Batch(episodes, self.scenes, Path(split).stem)

    def check_house(self, scan: str) -> None:
        """Refuse a house whose features are incomplete."""
        self.scenes.view_store.require(self.scenes.houses[scan])

    def training_splits(self) -> list[str]:
        """Name the split and the extra files to train on."""
        return [self.train_split, *map(str, self.extra_annotations)]

    def pre_explored_houses(self) -> set[str]:
        """Name the held-out houses that training visits."""
        return {item.scan for split in self.training_splits() for item in self.items(split) if item.pre_explored}

    def validation_splits(self) -> Sequence[str]:
        """Name the splits to validate on."""
        if self.val_splits is not None:
            return self.val_splits
        return [split for split in self.benchmark_val_splits if self.files.has_split(split)] or [
            self.benchmark_val_splits[-1]  # reading it says where it was sought
        ]

    def splits(self, stage: str) -> list[str]:
        """Name the splits that a Trainer stage reads."""
        validated = [] if self.trainer and self.trainer.limit_val_batches == 0 else [*self.validation_splits()]
        stages = {"fit": self.training_splits() + validated, "validate": validated, "test": [self.test_split]}
        return stages.get(stage, [self.predict_split])

    def setup(self, stage: str) -> None:
        """Read and check everything that a stage needs, before it starts."""
        for split in self.splits(stage):  # annotations first: they fail faster than features convert
            items = self.items(split)
            if stage != "predict":
                require_answers(items, split)
        for split in self.splits(stage):
            self._usable_items(split, per_item=self._needs.describes_items or self.trainer is None)

    def train_dataloader(self) -> TrainingLoader:
        main = self.batch(self.train_split)
        if self.mirror:
            if self._needs.describes_items:
                raise InputError("Only the follower can train on mirrored episodes. Turn mirror off.")
            main = replace(main, episodes=[*main.episodes, *map(mirror, main.episodes)])
        extra = [episode for name in self.extra_annotations for episode in self.batch(str(name)).episodes]
        share = len(extra) / (len(extra) + len(main)) if self.extra_share is None else self.extra_share
        return TrainingLoader(
            replace(main, episodes=[], most_objects=self.most_objects),
            Source(main.episodes),
            Source(extra, share) if extra else None,
            (lambda episode, _: episode) if self._needs.describes_items else self.vary,
            self.batch_size * self._needs.passes,
            int(os.environ.get("PL_GLOBAL_SEED", 0)) if self.seed is None else self.seed,
            *self._shard(),
            window=self.trainer.accumulate_grad_batches if self.trainer else 1,
        )

    def val_dataloader(self) -> list[EvaluationLoader]:
        return [self._evaluation_loader(split) for split in self.validation_splits()]

    def test_dataloader(self) -> EvaluationLoader:
        return self._evaluation_loader(self.test_split)

    def predict_dataloader(self) -> EvaluationLoader:
        return self._evaluation_loader(self.predict_split)

    def _usable_items(self, split: str, per_item: bool) -> list[Item]:
        items = self.items(split)
        for scan in dict.fromkeys(item.scan for item in items):
            self.check_house(scan)
        if not per_item:
            require_instructions(items, split)
        return items

    def _evaluation_loader(self, split: str) -> EvaluationLoader:
        whole = self.batch(split, per_item=self._needs.describes_items)
        # Episodes that start together share a batch, and so the work of encoding the panoramas that they pass.
        whole.episodes.sort(key=lambda episode: (episode.item.scan, episode.item.path[0]))
        return EvaluationLoader(whole, self.eval_batch_size, *self._shard())

    def _shard(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    def _fitting_size(self, setting: str, store: Store, logits: Collection[int]) -> int | None:
        """Give the width that the model reads, unless that would drop columns which may not be class logits."""
        size = getattr(self._needs, setting)
        if size and store.width - size not in logits:
            cut = f", or on the DataModule to read only the first {size} columns" if size < store.width else ""
            raise InputError(
                f"{store.origin} has {store.kind} features of width {store.width}, but the model reads {size}. "
                f"Set {setting} on the model to the features' width{cut}."
            )
        return size

    @property
    def _needs(self) -> DataNeeds:
        return getattr(self.trainer.lightning_module if self.trainer else self._module, "data_needs", DataNeeds())


class R2RDataModule(VLNDataModule):
    """Room-to-Room (Anderson et al., 2018): follow step-by-step directions."""

    task = "r2r"


class GroundingDataModule(VLNDataModule):
    """A task that ends with choosing an object.

    Args:
        object_features: A store, an HDF5 file or, for REVERIE, a captions folder.
        object_feature_size: The leading columns to read. By default the model's, or else all.
        most_objects: How many objects a viewpoint shows in training. Evaluation shows all.
        redraw_goals: Send the follower, in training, to any viewpoint that sees the target.
    """

    def __init__(
        self,
        root: str | Path,
        *args: Any,
        object_features: str | Path | None = None,
        object_feature_size: int | None = None,
        most_objects: int = 20,
        redraw_goals: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(root, *args, **kwargs)
        self.object_features, self.object_feature_size = object_features, object_feature_size
        self.most_objects, self.redraw_goals = most_objects, redraw_goals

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
        if self.scenes.object_store:
            self.scenes.object_store.require(self.scenes.houses[scan])

    def vary(self, episode: Episode, random: np.random.Generator) -> Episode:
        item = episode.item
        if not (self.redraw_goals and item.target):
            return episode
        house = self.scenes.houses[item.scan]
        distances = house.distances[house.index(item.path[0])]
        goals = [goal for goal in item.target.viewpoints if distances[house.index(goal)] < math.inf] or item.path[-1:]
        path = house.shortest_path(item.path[0], goals[random.integers(len(goals))])
        return replace(episode, item=replace(item, path=path))


class REVERIEDataModule(GroundingDataModule):
    """REVERIE (Qi et al., 2020): find a remote object from a short request.

    Args:
        version: 1 reads ``REVERIE/``, as DUET does, and 2 reads ``REVERIE_v2/``.
    """

    task = "reverie"

    def __init__(self, root: str | Path, *args: Any, version: int = 1, **kwargs: Any) -> None:
        super().__init__(root, *args, **kwargs)
        self.version = version


class SOONDataModule(GroundingDataModule):
    """SOON (Zhu et al., 2021): find an object from a description of it and of its surroundings."""

    task = "soon"
    benchmark_val_splits = ("val_unseen_instrs", "val_unseen_house")

    def __init__(self, root: str | Path, *args: Any, most_objects: int = 100, **kwargs: Any) -> None:
        super().__init__(root, *args, most_objects=most_objects, **kwargs)

    def read_items(self, split: str) -> list[Item]:
        items = super().read_items(split)
        if any(item.target and item.target.rows for item in items):
            store = self.scenes.object_store
            if store and "detector" in store.source:  # DUET's labels are rows of DUET's own object file
                return [replace(item, target=item.target and replace(item.target, rows={})) for item in items]
        return items

    def vary(self, episode: Episode, random: np.random.Generator) -> Episode:
        episode = super().vary(episode, random)
        return replace(episode, item=replace(episode.item, heading=random.uniform(0, math.tau)))
