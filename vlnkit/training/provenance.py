"""Which features and object lists a model was trained on. Others of the same width would run, and give nonsense."""

import warnings
from collections.abc import Collection
from pathlib import Path, PureWindowsPath
from typing import Any

from vlnkit.data.scenes import Scenes
from vlnkit.errors import InputError, some
from vlnkit.files.features.fingerprints import Fingerprint, changed_houses

Sources = dict[str, dict[str, Any]]
VIEWS, OBJECTS, LISTS = "view", "object", "list"
TITLES = {VIEWS: "view features", OBJECTS: "object features", LISTS: "object lists"}
ADVICE = "Use those that it was trained on, or fine-tune on the new ones with `--init_from FILE --new_features true`."


def feature_sources(scenes: Scenes) -> Sources:
    """Say what made the view and the object features. Of a file that does not say, only the name is known."""
    sources = {}
    for store in filter(None, (scenes.view_store, scenes.object_store)):
        recipe = {key: value for key, value in store.source.items() if key != "file"}
        sources[store.kind] = recipe or {"file": Path(store.origin).name}
    return sources


def fingerprints(scenes: Scenes, kinds: Collection[str] = TITLES) -> dict[str, Fingerprint]:
    """Give the contents of the features and the lists."""
    inputs = {VIEWS: scenes.view_store, OBJECTS: scenes.object_store, LISTS: scenes.object_lists}
    return {kind: each.fingerprint for kind, each in inputs.items() if each is not None and kind in kinds}


def check_inputs(sources: Sources, known: dict[str, Fingerprint], scenes: Scenes, kinds: Collection[str]) -> None:
    """Refuse inputs of these kinds that differ from those of training.

    Their contents decide. Only where no house is known on both sides does it matter what they say made them.
    """
    made_by = feature_sources(scenes)
    for kind, now in fingerprints(scenes, kinds).items():
        before = known.get(kind, {})
        if changed := changed_houses(before, now):
            raise InputError(f"The model was trained on other {TITLES[kind]}: they differ in {some(changed)}. {ADVICE}")
        if before.keys().isdisjoint(now) and kind in sources:
            _check_source(kind, without_folders(sources[kind]), without_folders(made_by[kind]))


def without_folders(source: dict[str, Any]) -> dict[str, Any]:
    """Keep only the last part of each absolute path in what made some features."""
    paths = {key: PureWindowsPath(value) for key, value in source.items() if isinstance(value, str)}  # reads / too
    return source | {key: path.name for key, path in paths.items() if path.root}


def _check_source(kind: str, trained: dict[str, Any], given: dict[str, Any]) -> None:
    if trained == given:
        return
    difference = f"The model was trained on {TITLES[kind]} from {trained}, but these are from {given}."
    if "file" not in trained and "file" not in given:
        raise InputError(f"{difference} {ADVICE}")
    warnings.warn(f"{difference} Its results mean nothing unless both were made in the same way.", stacklevel=1)
