"""One DataModule for several tasks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from vlnkit.data.base import VLNDataModule
from vlnkit.data.batch import Batch
from vlnkit.data.loaders import EvaluationLoader, Mix, Pool, Seed
from vlnkit.data.modules import GroundingDataModule, TaskDataModule
from vlnkit.data.scenes import Scenes
from vlnkit.errors import InputError, some
from vlnkit.files.root import DataRoot
from vlnkit.tasks import get_task
from vlnkit.world.episode import Item

SHUFFLED = 64  # episodes. The shares hold exactly over each run of so many.
TASK_OPTIONS = ("train_split", "extra_annotations", "extra_share", "mirror", "languages", "version")


class MultiTaskDataModule(GroundingDataModule):
    """Mixes tasks within each training batch, and evaluates each task on its own. They share houses and features.

    A split's name applies to every task, unless it begins with one, as ``reverie/val_unseen`` does. Scores are logged
    under such names, and checkpoints are picked by the mean over the tasks.

    Args:
        tasks: Each task's share of the training episodes, such as ``{"r2r": 2, "reverie": 1}``. A task with the
            share 0 is only evaluated. A list gives equal shares.
        task_options: Settings for one task, such as ``{"rxr": {"languages": ["en"]}}``: its ``train_split``,
            ``extra_annotations``, ``extra_share``, ``mirror``, ``languages`` or ``version``.
    """

    def __init__(
        self,
        root: str | Path,
        *args: Any,
        tasks: Mapping[str, float] | Sequence[str],
        task_options: Mapping[str, Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        self.tasks = dict(tasks) if isinstance(tasks, Mapping) else dict.fromkeys(tasks, 1.0)
        self.task_options = {name: dict(options) for name, options in (task_options or {}).items()}
        if not all(0 <= share < math.inf for share in self.tasks.values()) or not any(self.tasks.values()):
            raise InputError("tasks must give each task a share of 0 or more, and at least one a share above 0.")
        self.task = "+".join(self.tasks)
        super().__init__(root, *args, **kwargs)
        for name, options in self.task_options.items():
            if name not in self.tasks or not set(options) <= set(TASK_OPTIONS):
                raise InputError(f"task_options takes {', '.join(TASK_OPTIONS)} for the tasks {some(self.tasks, 9)}.")
        if self.extra_annotations or self.languages:
            raise InputError("extra_annotations and languages belong to one task. Give them under task_options.")
        self.log_settings("tasks", "task_options")

    def tasks_with_objects(self) -> list[str]:
        return [name for name in self.tasks if get_task(name).chooses_objects]

    @property
    def parts(self) -> list[VLNDataModule]:
        return list(self._parts.values())

    @cached_property
    def files(self) -> DataRoot:
        """The data root, as the first task that has objects sees it, or else the first task."""
        return self._parts[[*self.tasks_with_objects(), *self.tasks][0]].files

    def items(self, split: str) -> list[Item]:
        part, own = self._resolve(split)
        return part.items(own)

    def batch(self, split: str, per_item: bool = False) -> Batch:
        part, own = self._resolve(split)
        return replace(part.batch(own, per_item), split=self.logged_name(split))

    def logged_name(self, split: str) -> str:
        name, _, own = split.partition("/")
        return (
            f"{name}/{self._parts[name].logged_name(own)}" if own and name in self.tasks else super().logged_name(split)
        )

    def training_splits(self) -> list[str]:
        return [f"{part.task}/{split}" for part in self.parts for split in part.training_splits()]

    def validation_splits(self) -> Sequence[str]:
        return [f"{part.task}/{split}" for part in self.parts for split in part.validation_splits()]

    def selection_splits(self) -> list[str]:
        trained = [part for part in self.parts if part.training_splits() and part.selection_splits()]
        return [f"{part.task}/{split}" for part in trained or self.parts for split in part.selection_splits()]

    def splits(self, stage: str) -> list[str]:
        if stage in ("fit", "validate"):
            return super().splits(stage)
        return [f"{part.task}/{split}" for part in self.parts for split in part.splits(stage) if split]

    def input_files(self, stage: str) -> list[Path]:
        found = map(self._resolve, self.splits(stage))
        return [part.files.split_file(own) for part, own in found if part.files.has_split(own)]

    def prediction_files(self, out: str | Path) -> list[tuple[VLNDataModule, Path]]:
        """Give each predicted task and its file. With several, ``walks.json`` becomes ``walks.<task>.json``."""
        parts, out = [part for part in self.parts if part.predict_split], Path(out)
        suffix = "".join(out.suffixes[-2:]) if out.suffix.lower() == ".gz" else out.suffix
        named = [out.with_name(f"{out.name.removesuffix(suffix)}.{part.task}{suffix}") for part in parts]
        return list(zip(parts, named if len(parts) > 1 else [out], strict=True))

    def training_stream(self, stream: Seed = ()) -> Pool | Mix:
        trained = [(self._parts[name], share) for name, share in self.tasks.items() if share]
        mixed, total = trained[0][0].training_stream((0,)), trained[0][1]
        for number, (part, share) in enumerate(trained[1:], start=1):
            total += share
            last = number == len(trained) - 1
            mixed = Mix(mixed, part.training_stream((number,)), share / total, SHUFFLED if last else 1)
        return mixed

    def test_dataloader(self) -> list[EvaluationLoader]:
        return [self._evaluation_loader(split) for split in self.splits("test")]

    def predict_dataloader(self) -> list[EvaluationLoader]:
        return [self._evaluation_loader(split) for split in self.splits("predict")]

    @cached_property
    def _parts(self) -> dict[str, "_Part"]:
        return {name: _Part(self, name, self._settings_of(name)) for name in self.tasks}

    def _settings_of(self, task: str) -> dict[str, Any]:
        def own(split: str) -> str:
            """Give the task's part of a split's name, which is empty if the split is another task's."""
            name, _, rest = split.partition("/")
            return split if name not in self.tasks or not rest else rest if name == task else ""

        settings: dict[str, Any] = {
            name: own(getattr(self, name)) for name in ("train_split", "test_split", "predict_split")
        }
        if self.val_splits is not None:
            settings["val_splits"] = [*filter(None, map(own, self.val_splits))]
        return settings | {"mirror": self.mirror} | self.task_options.get(task, {})

    def _resolve(self, split: str) -> tuple["_Part", str]:
        name, _, own = split.partition("/")
        if name not in self.tasks or not own:
            raise InputError(f"Say whose split {split} is, as in {next(iter(self.tasks))}/{split}.")
        return self._parts[name], own

    def _usable_items(self, split: str, per_item: bool) -> list[Item]:
        part, own = self._resolve(split)
        return part._usable_items(own, per_item)


class _Part(TaskDataModule):
    """One task of a mix, which sees the mix's scenes."""

    def __init__(self, whole: MultiTaskDataModule, task: str, settings: Mapping[str, Any]) -> None:
        super().__init__(whole.root, task=task, **settings)
        self.whole = whole

    @property
    def scenes(self) -> Scenes:
        return self.whole.scenes

    @property
    def _needs(self) -> Any:
        return self.whole._needs

    def training_splits(self) -> list[str]:
        return super().training_splits() if self.whole.tasks[self.task] else []
