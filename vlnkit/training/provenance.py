"""Which features a model was trained on. Others of the same width would run, and give nonsense."""

import warnings
from pathlib import Path
from typing import Any

from vlnkit.data.scenes import Scenes
from vlnkit.errors import InputError

Sources = dict[str, dict[str, Any]]


def feature_sources(scenes: Scenes) -> Sources:
    """Say what made the view and the object features. Of a file that does not say, only the name is known."""
    sources = {}
    for store in filter(None, (scenes.view_store, scenes.object_store)):
        recipe = {key: value for key, value in store.source.items() if key != "file"}
        sources[store.kind] = recipe or {"file": Path(store.origin).name}
    return sources


def check_sources(trained_on: Sources, scenes: Scenes) -> None:
    """Refuse features that are known to differ from those of training, and warn of those that may."""
    for kind, given in feature_sources(scenes).items():
        trained = trained_on.get(kind, given)
        if trained == given:
            continue
        difference = f"The model was trained on {kind} features from {trained}, but these are from {given}."
        if "file" not in trained and "file" not in given:
            raise InputError(
                f"{difference} Use the features that it was trained on, or fine-tune on the new ones with "
                "`--init_from FILE --new_features true`."
            )
        warnings.warn(f"{difference} Its results mean nothing unless both were made in the same way.", stacklevel=1)
