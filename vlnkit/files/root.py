"""Find a benchmark's files under a data root, in the publishers' layout or in DUET's."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from vlnkit.errors import InputError, MissingFileError, download_advice, raise_together, some
from vlnkit.files.annotations import read_items
from vlnkit.files.boxes import Boxes
from vlnkit.utils.garbage_collection import in_bulk
from vlnkit.utils.reading import PathLike
from vlnkit.world.episode import Item, Task
from vlnkit.world.house import Houses

BENCHMARK_SPLITS: dict[Task, tuple[str, ...]] = {
    "r2r": ("train", "val_seen", "val_unseen", "test"),
    "reverie": ("train", "val_seen", "val_unseen", "test"),
    "soon": ("train", "val_unseen_instrs", "val_unseen_house", "test"),
}
SPLIT_FILES = {
    "r2r": [
        "R2R/R2R_{}.json",
        "R2R/R2R_{}_enc.json",
        "R2R/annotations/R2R_{}_enc.json",
        "R2R_enc/R2R_{}_enc.json",
    ],
    "reverie": [
        "REVERIE/REVERIE_{}.json",
        "REVERIE/REVERIE_{}_enc.json",
        "REVERIE/annotations/REVERIE_{}_enc.json",
    ],
    "soon": [
        "SOON/{}.json",
        "SOON/annotations/bert_enc/{}_enc_pseudo_obj_label.jsonl",
        "SOON/annotations/bert_enc/{}_enc_pseudo_obj_ade30k_label.jsonl",
        "SOON/annotations/bert_enc/{}_enc.jsonl",
        "SOON/annotations/{}.json",
    ],
}
BOX_FILES = ["REVERIE/BBox", "REVERIE/BBoxes.json", "REVERIE/annotations/BBoxes.json"]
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
ANNOTATION_SUFFIXES = (".json", ".jsonl")


class DataRoot:
    """One task's view of a data folder. Nothing is ever written there.

    Args:
        path: The folder.
        task: The benchmark.
        version: 2 reads ``REVERIE_v2/`` in place of ``REVERIE/``.
    """

    def __init__(self, path: PathLike, task: Task = "r2r", version: int = 1) -> None:
        if task not in SPLIT_FILES:
            raise InputError(f"There is no task {task!r}. Choose from {', '.join(SPLIT_FILES)}.")
        if version != 1 and (task, version) != ("reverie", 2):
            raise InputError(f"{task.upper()} has no data version {version}.")
        self.path = Path(path).expanduser()
        self.task = task
        self.version = version
        self.name = task if version == 1 else f"{task}-v{version}"

    def find(self, what: str, places: Sequence[PathLike], advice: str) -> Path:
        """Give the first of ``places`` that exists under the root, or say where ``what`` was sought."""
        paths = dict.fromkeys(self.path / place for place in places)
        if found := next((path for path in paths if path.exists()), None):
            return found
        sought = "".join(f"\n  {path}" for path in paths)
        raise MissingFileError(f"Cannot find {what}. Looked for:{sought}\n{advice}")

    def locate(self, what: str, name: PathLike, advice: str) -> Path:
        """Find a file that the user named: under the root, in DUET's feature folders, or in the working folder."""
        path = Path(name).expanduser()
        in_duet = [Path(folder, "features", path) for folder in (self.task.upper(), "R2R") if len(path.parts) == 1]
        if path.name in PUBLISHED:
            advice = download_advice(PUBLISHED[path.name], self.path)
        return self.find(what, [path, *in_duet, path.absolute()], advice)

    @cached_property
    def houses(self) -> Houses:
        """The navigation graphs."""
        return Houses(self.find("the houses' graphs", HOUSE_FOLDERS, download_advice("houses", self.path)))

    @cached_property
    def boxes(self) -> Boxes:
        """REVERIE's object boxes."""
        own = ["REVERIE_v2/BBox", "REVERIE_v2/BBoxes.json"] if self.version == 2 else []
        path = self.find("REVERIE's object boxes", own + BOX_FILES, download_advice("reverie", self.path))
        if own and path.parent.name != "REVERIE_v2":
            warnings.warn(f"REVERIE_v2 has no boxes of its own here, so {path} decides success.", stacklevel=1)
        return Boxes(path)

    def split_file(self, split: str) -> Path:
        """Find a split's annotations. A name that ends in .json or .jsonl is the file itself."""
        if split.endswith(ANNOTATION_SUFFIXES):
            return self.locate("an annotation file", split, "Check its name.")
        known = BENCHMARK_SPLITS[self.task]
        advice = download_advice(self.name, self.path) if split in known else f"Its splits are {', '.join(known)}."
        return self.find(f"{self.task.upper()}'s {split} split", self.split_places(split), advice)

    def split_places(self, split: str) -> list[str]:
        """List where a split's annotations may be, the publishers' place first."""
        patterns = ["REVERIE_v2/REVERIE_{}.json"] if self.version == 2 else SPLIT_FILES[self.task]
        return [pattern.format(split) for pattern in patterns]

    def has_split(self, split: str) -> bool:
        """Say whether a split's annotations are here."""
        try:
            self.split_file(split)
        except MissingFileError:
            return False
        return True

    def annotations(self, split: str) -> list[Item]:
        """Read a split without its houses and boxes."""
        return read_items(self.split_file(split), self.task)

    @in_bulk()
    def items(self, split: str) -> list[Item]:
        """Read a split, check its paths against the houses, and say where each target is visible."""
        path, items = str(self.split_file(split)), self.annotations(split)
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

    def _faulty_houses(self, items: Sequence[Item]) -> dict[str, InputError]:
        faults = {}
        for scan, item in {item.scan: item for item in items}.items():
            try:
                house = self.houses[scan]
                if _unplaced_object(item) is not None:
                    self.boxes.targets(house)
            except InputError as error:
                faults[scan] = error
        return faults

    def _checked(self, item: Item, owner: str) -> Item:
        house = self.houses[item.scan]
        house.trace(item.path, owner)
        if item.target:
            house.rows(item.target.viewpoints, owner)
        if (object_id := _unplaced_object(item)) is None:
            return item
        target = self.boxes.targets(house).get(object_id)
        if target is None:
            raise InputError(
                f"{owner} asks for object {object_id}, which {self.boxes.path} shows nowhere in house "
                f"{item.scan}. Use the boxes that were published with these annotations."
            )
        return replace(item, target=target)


def _unplaced_object(item: Item) -> str | None:
    """Give the id of an item's target, if only the boxes can say where it is visible."""
    return item.target.id if item.target and not item.target.viewpoints else None


def require_root(path: Path) -> None:
    """Refuse a data root that is not there at all."""
    if not path.is_dir():
        raise MissingFileError(f"{path} is not a folder. `vlnkit download --help` says how to make a data root.")


def require_answers(items: Sequence[Item], split: str) -> None:
    """Refuse to score or train on a split whose goals are withheld."""
    if withheld := next((item for item in items if not item.has_answer), None):
        raise InputError(
            f"The answers of {split} are withheld (item {withheld.id} has only a start), so it cannot be scored or "
            f"trained on. Use `vlnkit predict --split {split} --out FILE` and submit that file to the leaderboard."
        )


def require_instructions(items: Sequence[Item], split: str) -> None:
    """Refuse to follow or learn from an item that says nothing."""
    if silent := [item.id for item in items if not item.can_be_followed]:
        raise InputError(
            f"{split}: item {some(silent)} has no instruction, or an empty one. Write it, or let a speaker do so."
        )
