"""Read everything in a data root as training would, and note what is there and what is wrong."""

from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path

from vlnkit.errors import InputError, some
from vlnkit.files.captions import caption_files, read_captions
from vlnkit.files.features import hdf5
from vlnkit.files.features.lists import ObjectLists
from vlnkit.files.features.objects import ObjectStore
from vlnkit.files.features.store import is_store, stored_kind
from vlnkit.files.features.views import FeatureStore
from vlnkit.files.root import HOUSE_FOLDERS, DataRoot, require_root
from vlnkit.tasks import get_task, task_names
from vlnkit.world.house import Houses

QUICK_BYTES = 200_000_000
FEATURE_SUFFIXES = (*hdf5.SUFFIXES, ".tsv")


class Survey:
    """What a data root holds.

    Args:
        path: The root.
        full: Also read large feature files, which takes minutes and leaves them converted in the cache.

    Attributes:
        found: A description of each file or folder that is sound.
        problems: Everything that is wrong.
        houses: Those that could be read.
        tasks: The benchmark splits that each task has, or can make from another's.
        splits: The houses of each sound split, by its file.
        inputs: The houses that each readable set of features, captions or lists covers. None if that is not known.
    """

    def __init__(self, path: Path, full: bool = False) -> None:
        require_root(path)
        self.path, self.full = path, full
        self.found: dict[Path, str] = {}
        self.problems: list[str] = []
        self.tasks: dict[str, list[str]] = {}
        self.splits: dict[Path, set[str]] = {}
        self.inputs: dict[Path, set[str] | None] = {}
        self.houses = Houses(path)
        if any((path / folder).exists() for folder in HOUSE_FOLDERS):
            self._read_houses()
        for task in map(get_task, task_names()):
            for version in task.versions:
                self._read_splits(DataRoot(path, task.name, version))
        for file in sorted([*path.glob("[!.]*"), *path.glob("*/features/[!.]*")]):
            with self._noting_problems():
                self._read_input(file)

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
        except (InputError, OSError) as error:
            if str(error) not in self.problems:
                self.problems.append(str(error))

    def _read_houses(self) -> None:
        self.houses = houses = DataRoot(self.path).houses
        for name in houses.names():
            with self._noting_problems():
                houses[name]
        self.found[houses.folder] = f"{len(houses):,} houses, {sum(map(len, houses.values())):,} viewpoints"

    def _read_splits(self, root: DataRoot) -> None:
        if self.houses:
            root.houses = self.houses
        self.tasks[root.name] = [*filter(root.has_split, root.rules.splits)]
        places = root.rules.split_places("*", root.version)
        files = {file for place in places for packed in ("", ".gz") for file in self.path.glob(place + packed)}
        for file in sorted(file for file in files if not file.name.startswith(".")):
            with self._noting_problems():
                if root.version > 1 and not root.has_boxes:  # which no download brings, so their lack is no damage
                    self.found[file] = f"{len(root.annotations(str(file))):,} items, to score once it has its own boxes"
                    continue
                episodes = root.episodes(str(file))
                self.splits[file] = scans = {episode.item.scan for episode in episodes}
                answers = "" if all(episode.item.has_answer for episode in episodes) else ", answers withheld"
                self.found[file] = f"{len(episodes):,} episodes in {len(scans):,} houses{answers}"

    def _read_input(self, path: Path) -> None:
        if is_store(path):
            self._read_features(path, stored_kind(path) == ObjectStore.kind)
        elif path.suffix.lower() in FEATURE_SUFFIXES:
            objects = path.suffix.lower() in hdf5.SUFFIXES and hdf5.holds_objects(path)
            if self.full or path.stat().st_size <= QUICK_BYTES:
                self._read_features(path, objects)
            else:
                self.found[path], self.inputs[path] = "features, too large to read without --full", None
        elif path.name == "captions":
            self._read_captions(path)
        elif path.suffix == ".json" and _has_lists(path):
            lists = ObjectLists.from_file(path)
            self._note_cover(path, f"object lists of {len(lists.vocabulary):,} names", lists)

    def _read_features(self, path: Path, objects: bool) -> None:
        store = (ObjectStore if objects else FeatureStore).open(path)
        what = f"{store.kind} features of width {store.width}"
        if objects:  # a viewpoint may have none
            self.found[path], self.inputs[path] = f"{what}, at {len(store.spans):,} viewpoints", None
        else:
            self._note_cover(path, what, store.spans)

    def _read_captions(self, folder: Path) -> None:
        keys: set[str] = set()
        for file in caption_files(folder):
            with self._noting_problems():
                keys.update(f"{file.stem}_{viewpoint}" for viewpoint in read_captions(file))
        self._note_cover(folder, "captions", keys)

    def _note_cover(self, path: Path, what: str, keys: Container[str]) -> None:
        """Note which houses an input covers. It may leave out a whole split, but not a part of one."""
        gaps = {name: house.missing_from(keys) for name, house in self.houses.items()}
        covered = {name for name in gaps if not gaps[name]}
        begun = {name for name in gaps if len(gaps[name]) < len(self.houses[name].linked_viewpoints)}
        self.found[path], self.inputs[path] = f"{what}, for {len(covered):,} houses", covered
        expected = begun.union(*(scans for scans in self.splits.values() if scans & begun))
        if lacking := sorted(expected - covered):
            places = (f"house {name}" + (f" at {some(gaps[name])}" if name in begun else "") for name in lacking)
            self.problems.append(f"{path} has nothing for {some(places, 10)}. Get it or make it again.")


def _has_lists(path: Path) -> bool:
    with path.open("rb") as file:
        return b'"lists"' in file.read(100_000)
