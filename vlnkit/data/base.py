"""The DataModule that every task's builds on. It serves the follower and the speaker."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from lightning import LightningDataModule

from vlnkit.data.batch import Batch
from vlnkit.data.held_out import held_out_houses
from vlnkit.data.loaders import EXTRA, MAIN, EvaluationLoader, Mix, Pool, Seed, TrainingLoader
from vlnkit.data.needs import DataNeeds
from vlnkit.data.scenes import Scenes
from vlnkit.data.splits import WithMirrors, logged_names
from vlnkit.errors import InputError
from vlnkit.files.annotations import require_answers, require_instructions
from vlnkit.files.features.store import Store
from vlnkit.files.root import DUET_VIEWS, DataRoot
from vlnkit.perception import inputs
from vlnkit.perception.sentences import DEFAULT_ENCODER
from vlnkit.tasks import get_task
from vlnkit.utils.nested import map_leaves
from vlnkit.world.episode import Episode, Item, episodes_of

IMAGENET_CLASSES = 1000  # the class logits that follow the features in DUET's files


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
        mirror: Also train the follower on each episode of ``train_split`` that is in English, with left and
            right exchanged.
        allow_held_out: Train on validation items, or in the houses of an unseen or test split. Checkpoints,
            predictions and scores are then marked ``pre_explored``.
        languages: Keep only the items in these languages, such as ``en`` or ``hi-IN``, in every split.

    Attributes:
        task: The name of a registered task.
    """

    task: str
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
        allow_held_out: bool = False,
        languages: Sequence[str] = (),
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
        self.seed, self.mirror, self.allow_held_out = seed, mirror, allow_held_out
        self.languages = [languages] if isinstance(languages, str) else languages
        self._items: dict[str, list[Item]] = {}
        self._module: object = None
        self.log_settings(*(name for name in vars(self) if name in VLNDataModule.__init__.__annotations__))

    def log_settings(self, *names: str) -> None:
        """Add attributes to ``hparams``, which loggers record, as plain data."""
        self.save_hyperparameters({name: map_leaves(_plain, getattr(self, name)) for name in names})

    @property
    def hparams_initial(self) -> Any:
        # Lightning refuses to log a setting that the model has too, with another value.
        taken = self.trainer.lightning_module.hparams if self.trainer else ()
        return {f"data_{name}" if name in taken else name: value for name, value in self.hparams.items()}

    @property
    def parts(self) -> list["VLNDataModule"]:
        """A DataModule for each of its tasks."""
        return [self]

    @cached_property
    def files(self) -> DataRoot:
        """The data root."""
        return DataRoot(self.root, self.task, self.version, self.languages)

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
        """Read a split. Override this to change a task's items."""
        return self.files.items(split)

    def items(self, split: str) -> list[Item]:
        """Give a split's items, which are read once."""
        if split not in self._items:
            self._items[split] = self.read_items(split)
        return self._items[split]

    def vary(self, episode: Episode, random: np.random.Generator) -> Episode:
        """Redraw whatever the follower's training randomises in an episode."""
        item = get_task(episode.item.task).redraw_start(episode.item, random)
        return episode if item is episode.item else replace(episode, item=item)

    def batch(self, split: str, per_item: bool = False) -> Batch:
        """Give a whole split as one batch, to slice: an episode for each instruction, or for each item."""
        items = self._usable_items(split, per_item)
        episodes = [Episode(item.id, item) for item in items] if per_item else episodes_of(items)
        return Batch(episodes, self.scenes, self.logged_name(split), task=items[0].task if items else None)

    def logged_name(self, split: str) -> str:
        """Give the name under which a split's scores are logged. No two validation splits share one."""
        validated = list(self.val_splits or ())
        return (logged_names(validated) if split in validated else logged_names([split]))[split]

    def check_house(self, scan: str) -> None:
        """Refuse a house whose features are incomplete."""
        self.scenes.view_store.require(self.scenes.houses[scan])

    def training_splits(self) -> list[str]:
        """Name the split and the extra files to train on."""
        return [self.train_split, *map(str, self.extra_annotations)]

    def validation_splits(self) -> Sequence[str]:
        """Name the splits to validate on."""
        if self.val_splits is not None:
            return self.val_splits
        usual = self.files.rules.val_splits
        return [*filter(self.files.has_split, usual)] or usual[-1:]  # reading the last says where it was sought

    def selection_splits(self) -> list[str]:
        """Give the logged names of the splits whose mean score picks the best checkpoint: each task's last."""
        return [self.logged_name(split) for split in self.validation_splits()[-1:]]

    def splits(self, stage: str) -> list[str]:
        """Name the splits that a Trainer stage reads."""
        validated = [] if self.trainer and self.trainer.limit_val_batches == 0 else [*self.validation_splits()]
        stages = {"fit": self.training_splits() + validated, "validate": validated, "test": [self.test_split]}
        return stages.get(stage, [self.predict_split])

    def input_files(self, stage: str) -> list[Path]:
        """List the annotation files that a Trainer stage reads."""
        return [self.files.split_file(split) for split in self.splits(stage) if self.files.has_split(split)]

    def prediction_files(self, out: str | Path) -> list[tuple["VLNDataModule", Path]]:
        """Give the DataModule behind each of ``predict_dataloader``'s loaders, and the file for its predictions."""
        return [(self, Path(out))]

    def pre_explored_houses(self) -> set[str]:
        """Name the houses in which training reads held-out data.

        Raises:
            InputError: If there are any that neither ``allow_held_out`` nor ``vlnkit augment --houses`` allowed.
        """
        return self._pre_explored

    def setup(self, stage: str) -> None:
        """Read and check everything that a stage needs, before it starts."""
        for split in self.splits(stage):  # annotations first: they fail faster than features convert
            items = self.items(split)
            if stage != "predict":
                require_answers(items, split)
        if stage == "fit":
            self.pre_explored_houses()
        for split in self.splits(stage):
            self._usable_items(split, per_item=self._needs.describes_items or self.trainer is None)

    def training_stream(self, stream: Seed = ()) -> Pool | Mix:
        """Give the training episodes, from which batches are drawn. ``stream`` sets their order apart from others'."""
        main: Sequence[Episode] = self.batch(self.train_split).episodes
        if self.mirror:
            if self._needs.describes_items:
                raise InputError("Only the follower can train on mirrored episodes. Turn mirror off.")
            main = WithMirrors(main)
        extra = [episode for name in self.extra_annotations for episode in self.batch(str(name)).episodes]
        if not extra:
            return Pool(main, (MAIN, *stream))
        share = len(extra) / (len(extra) + len(main)) if self.extra_share is None else self.extra_share
        return Mix(Pool(main, (MAIN, *stream)), Pool(extra, (EXTRA, *stream)), share)

    def train_dataloader(self) -> TrainingLoader:
        self.pre_explored_houses()
        stream = self.training_stream()
        return TrainingLoader(
            Batch([], self.scenes, self.logged_name(self.train_split), most_objects=self.most_objects),
            stream,
            (lambda episode, _: episode) if self._needs.describes_items else self.vary,
            self.batch_size * self._needs.passes,
            int(os.environ.get("PL_GLOBAL_SEED", 0)) if self.seed is None else self.seed,
            *self._shard(),
            window=self.trainer.accumulate_grad_batches if self.trainer else 1,
            overfit=getattr(self.trainer, "overfit_batches", 0),
        )

    def val_dataloader(self) -> list[EvaluationLoader]:
        return [self._evaluation_loader(split) for split in self.validation_splits()]

    def test_dataloader(self) -> Any:
        return self._evaluation_loader(self.test_split)

    def predict_dataloader(self) -> Any:
        return self._evaluation_loader(self.predict_split)

    @cached_property
    def _pre_explored(self) -> set[str]:
        return held_out_houses(self.parts, self.allow_held_out)

    def _usable_items(self, split: str, per_item: bool) -> list[Item]:
        items = self.items(split)
        for scan in dict.fromkeys(item.scan for item in items):
            self.check_house(scan)
        if not per_item:
            require_instructions(items, split, self.files.split_file(split) if self.files.has_split(split) else None)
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


def _plain(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value
