"""Open the features and object lists that a DataModule names, making them from captions on first use."""

from functools import cached_property
from pathlib import Path
from typing import Any

from vlnkit.errors import InputError
from vlnkit.files.features.fingerprints import Fingerprint
from vlnkit.files.features.lists import ObjectLists
from vlnkit.files.features.objects import ObjectStore
from vlnkit.files.features.store import is_store
from vlnkit.files.features.views import FeatureStore
from vlnkit.files.root import DataRoot
from vlnkit.jobs.journal import Journal
from vlnkit.perception.answers import answers_path
from vlnkit.perception.caption_features import write_object_features, write_view_features
from vlnkit.perception.caption_objects import caption_object_lists
from vlnkit.utils.cache import cached, digest, remembered
from vlnkit.utils.reading import PathLike

METHOD_VERSION = 1  # raise it when captions would give other results, so that old caches are not reused
DETECTIONS = ":detections"


def open_view_features(root: DataRoot, name: PathLike, encoder: str) -> FeatureStore:
    """Open a store, an HDF5 or TSV file, or a captions folder."""
    path = locate(root, "the view features", name)
    if is_captions(path):
        folder = path
        path = cached("views", [folder], _method(encoder), lambda out: write_view_features(folder, out, encoder))
    return FeatureStore.open(path)


def open_object_features(root: DataRoot, name: PathLike, encoder: str) -> ObjectStore:
    """Open a store, an HDF5 file, or a captions folder."""
    path = locate(root, "the object features", name)
    if is_captions(path):
        if not root.rules.has_boxes:
            raise InputError("Object features come from captions only for REVERIE. Give an HDF5 file or a store.")
        folder, boxes = path, root.boxes
        sources, settings = [folder, boxes.path], _method(encoder)
        path = cached("objects", sources, settings, lambda out: write_object_features(folder, boxes, out, encoder))
    return ObjectStore.open(path)


def open_object_lists(root: DataRoot, name: PathLike) -> ObjectLists:
    """Open an object list file or a captions folder. ``<folder>:detections`` leaves the captions' nouns out."""
    path = locate(root, "the object lists", str(name).removesuffix(DETECTIONS))
    nouns = not str(name).endswith(DETECTIONS)
    if is_captions(path):
        folder, settings = path, (METHOD_VERSION, nouns)
        path = cached("lists.json", [folder], settings, lambda out: caption_object_lists(folder, nouns).save(out))
        return _CachedLists(path)
    if not nouns:
        raise InputError(f"{DETECTIONS} applies only to a captions folder, which {path} is not. Leave it out.")
    return ObjectLists.from_file(path)


class _CachedLists(ObjectLists):
    """Lists in the cache. They are read on first use, since many runs name them and need only their fingerprint."""

    def __init__(self, path: Path) -> None:
        self._path = path

    @cached_property
    def _lists(self) -> ObjectLists:
        return ObjectLists.from_file(self._path)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        return remembered("fingerprint", self._path, lambda: self._lists.fingerprint)

    def __getattr__(self, name: str) -> Any:
        if name not in ("source", "vocabulary", "_tables"):
            raise AttributeError(name)
        return getattr(self._lists, name)


def locate(root: DataRoot, what: str, name: PathLike) -> Path:
    """Find an input that the user named, or say where to get it."""
    advice = "docs/data.md says where to get this file, and docs/perception.md how to make it."
    for out in (root.path / name, Path(name)):
        for journal in (Journal(out), Journal(answers_path(out))):
            if journal.folder.is_dir():
                advice = f"{journal.folder} is not finished. Run its command again, which names what is missing."
    return root.locate(what, name, advice)


def _method(encoder: str) -> tuple[int, str]:
    folder = Path(encoder).expanduser()
    return METHOD_VERSION, digest(folder) if folder.is_dir() else encoder


def is_captions(path: Path) -> bool:
    """Say whether a path is a folder of captions, and not a store or a file."""
    return path.is_dir() and not is_store(path)
