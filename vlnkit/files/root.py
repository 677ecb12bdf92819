"""Find a benchmark's files under a data root, in the publishers' layout or in DUET's."""

import filecmp
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from vlnkit.errors import InputError, MissingFileError, download_advice, raise_together, some
from vlnkit.files.annotations import read_items, require_instructions
from vlnkit.files.boxes import Boxes
from vlnkit.tasks import DEFAULT_TASK, get_task
from vlnkit.tasks.reverie import BOX_PLACES, find_boxes
from vlnkit.utils.garbage_collection import in_bulk
from vlnkit.utils.reading import PathLike, is_record_file
from vlnkit.world.episode import Episode, Item, episodes_of
from vlnkit.world.house import Houses

HOUSE_FOLDERS = ["connectivity", "R2R/connectivity"]
DUET_VIEWS = "pth_vit_base_patch16_224_imagenet.hdf5"
# The inputs that recipes name and that someone publishes, with the name under which `vlnkit download` knows each.
PUBLISHED = {
    "captions": "captions",
    "ResNet-152-imagenet.tsv": "resnet152",
    DUET_VIEWS: "duet",
    "obj.avg.top3.min80_vit_base_patch16_224_imagenet.hdf5": "duet",
    "filtered_butd_bboxes.hdf5": "duet",
    "R2R_prevalent_aug_train_enc.jsonl": "duet",
    "REVERIE_speaker_aug_enc.jsonl": "duet",
}


class DataRoot:
    """One task's view of a data folder. Nothing is ever written there.

    Args:
        path: The folder.
        task: The name of a registered task.
        version: 2 reads ``REVERIE_v2/`` in place of ``REVERIE/``.
        languages: Read only the items in these languages, such as ``en`` or ``hi-IN``. By default all.

    Attributes:
        rules: The ``Task`` itself.
    """

    def __init__(
        self, path: PathLike, task: str = DEFAULT_TASK, version: int = 1, languages: Sequence[str] = ()
    ) -> None:
        self.rules = get_task(task)
        if version not in self.rules.versions:
            raise InputError(f"{self.rules.title} has no data version {version}.")
        self.path = Path(path).expanduser()
        self.task, self.version = task, version
        self.languages = [languages] if isinstance(languages, str) else list(languages)
        self.name = task if version == 1 else f"{task}-v{version}"

    def find(self, what: str, places: Sequence[PathLike], advice: str) -> Path:
        """Give the first of ``places`` that exists under the root, or say where ``what`` was sought."""
        paths = dict.fromkeys(self.path / place for place in places)
        if found := next((path for path in paths if path.exists()), None):
            return found
        sought = "".join(f"\n  {path}" for path in paths)
        raise MissingFileError(f"Cannot find {what}. Looked for:{sought}\n{advice}")

    def locate(self, what: str, name: PathLike, advice: str) -> Path:
        """Find a file that the user named: under the root, in DUET's feature folders, or in the working folder.

        A name that begins with ``./`` or ``../`` is sought only in the working folder.
        """
        path = Path(name).expanduser()
        if path.name in PUBLISHED:
            advice = download_advice(PUBLISHED[path.name], self.path)
        if str(name).replace(os.sep, "/").startswith(("./", "../")):
            return self.find(what, [path.absolute()], advice)
        in_duet = [Path(folder, "features", path) for folder in (self.rules.title, "R2R") if len(path.parts) == 1]
        return self.find(what, [path, *in_duet, path.absolute()], advice)

    @cached_property
    def houses(self) -> Houses:
        """The navigation graphs."""
        return Houses(self.find("the houses' graphs", HOUSE_FOLDERS, download_advice("houses", self.path)))

    @cached_property
    def boxes(self) -> Boxes:
        """REVERIE's object boxes."""
        return Boxes(find_boxes(self))

    @property
    def has_boxes(self) -> bool:
        """Whether the boxes of its data version are here."""
        return any((self.path / place).exists() for place in BOX_PLACES[self.version])

    def split_file(self, split: str) -> Path:
        """Find a split's annotations, or those from which it is made. The name of a JSON file is that file."""
        return self._source(split)[0]

    def has_split(self, split: str) -> bool:
        """Say whether a split's annotations are here."""
        try:
            self.split_file(split)
        except MissingFileError:
            return False
        return True

    def has_own_file(self, split: str) -> bool:
        """Say whether a split is here as a file of this task, and so is not made from another task's."""
        return self.has_split(split) and self._source(split)[1] is None

    def annotations(self, split: str) -> list[Item]:
        """Read a split without checking it against its houses and boxes."""
        path, origin = self._source(split)
        items = (
            read_items(path, self.task) if origin is None else self.rules.make_items(origin.items(split), self.houses)
        )
        if not items:
            raise InputError(f"{path} gives no {self.rules.title} items.")
        return self._in_languages(items, path) if self.languages else items

    @in_bulk()
    def items(self, split: str) -> list[Item]:
        """Read a split, check its paths against the houses, and say where each target is visible."""
        path, items = self.split_file(split), self.annotations(split)
        faulty = self._faulty_houses(items)  # each is one problem, however many items it has
        problems = list(dict.fromkeys(map(str, faulty.values())))
        for number, item in enumerate(items):
            try:
                if item.scan not in faulty:
                    items[number] = self._checked(item, f"{path}: item {item.id}")
            except InputError as error:
                problems.append(str(error))
        raise_together(problems, next(map(type, faulty.values()), InputError))
        return items

    def episodes(self, split: str) -> list[Episode]:
        """Give an episode for each instruction of a split, every item of which must have some."""
        items = self.items(split)
        require_instructions(items, split, self.split_file(split))
        return episodes_of(items)

    def _source(self, split: str) -> tuple[Path, "DataRoot | None"]:
        """Give a split's file and, if it is another task's, that task's root."""
        if is_record_file(split):
            path, here = self.locate("an annotation file", split, "Check its name."), Path(split).expanduser()
            if here.is_file() and not (path.samefile(here) or filecmp.cmp(path, here, shallow=False)):
                raise InputError(f"{split} could be {path} or ./{split}, which differ. Name one in that way.")
            return path, None
        task, places = self.rules, self.rules.split_places(split, self.version)
        advice = (
            download_advice(self.name, self.path) if split in task.splits else f"Its splits are {some(task.splits, 9)}."
        )
        try:
            packed = [f"{place}.gz" for place in places if (self.path / f"{place}.gz").exists()]
            return self.find(f"{task.title}'s {split} split", places + packed, advice), None
        except MissingFileError:
            origin = self._origin
            if origin is None or split in set(origin.rules.splits) - set(task.splits) or not origin.has_split(split):
                raise
            return origin.split_file(split), origin

    @cached_property
    def _origin(self) -> "DataRoot | None":
        return DataRoot(self.path, self.rules.made_from) if self.rules.made_from else None

    def _in_languages(self, items: list[Item], path: Path) -> list[Item]:
        present, kept = {item.language for item in items if item.language}, set()
        for wanted in self.languages:
            if not (tags := {tag for tag in present if f"{tag}-".lower().startswith(f"{wanted}-".lower())}):
                known = f"Choose from {some(sorted(present), 9)}" if present else "It names no languages"
                raise InputError(f"{path} has no instruction in the language {wanted}. {known}.")
            kept |= tags
        return [item for item in items if item.language in kept]

    def _faulty_houses(self, items: Sequence[Item]) -> dict[str, InputError]:
        faults = {}
        for scan, item in {item.scan: item for item in items}.items():
            try:
                house = self.houses[scan]
                if self.rules.has_boxes and item.target and not item.target.viewpoints:
                    self.boxes.targets(house)
            except InputError as error:
                faults[scan] = error
        return faults

    def _checked(self, item: Item, owner: str) -> Item:
        house = self.houses[item.scan]
        if len(item.path) == 2 and not self.rules.revisits:  # some files give only the start and the goal
            start, goal = house.rows(item.path, owner)
            if start != goal and not house.adjacent[start, goal] and house.distances[start, goal] < float("inf"):
                item = replace(item, path=house.shortest_path(*item.path))
        house.trace(item.path, owner)
        house.rows((*item.goals, *(item.target.viewpoints if item.target else ())), owner)
        try:
            return self.rules.complete(item, self)
        except InputError as error:
            raise InputError(f"{owner} {error}") from None


def require_root(path: Path) -> None:
    """Refuse a data root that is not there at all."""
    if not path.is_dir():
        raise MissingFileError(f"{path} is not a folder. `vlnkit download --help` says how to make a data root.")
