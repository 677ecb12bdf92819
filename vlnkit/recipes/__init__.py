"""The shipped recipes: LightningCLI configurations that build on one another with ``extends``."""

import io
from pathlib import Path
from typing import Any

import yaml

from vlnkit.disk import read_text
from vlnkit.errors import InputError, MissingFileError

FOLDER = Path(__file__).parent
CLASS_KEYS = ("class_path", "init_args", "dict_kwargs")
Options = dict[str, Any]


def recipe_names() -> list[str]:
    """List the shipped recipes."""
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


def load_recipe(name: str, beside: Path = Path(), children: tuple[Path, ...] = ()) -> Options:
    """Read a YAML file or a shipped recipe, on top of those that it ``extends``, which apply in their order."""
    path = _find(name, beside, children)
    stream = io.StringIO(read_text(path))
    stream.name = str(path)
    try:
        own = yaml.safe_load(stream) or {}
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(own, dict):
        raise InputError(f"{path} is not a recipe. It needs sections such as model, data and trainer.")
    parents = own.pop("extends", None) or []
    options: Options = {}
    for parent in parents if isinstance(parents, list) else [parents]:
        options = merge(options, load_recipe(str(parent), path.parent, (*children, path)))
    return merge(options, own | {key: _class_section(own[key]) for key in ("model", "data") if key in own})


def merge(lower: Options, upper: Options) -> Options:
    """Lay one set of options over another, section by section."""
    nested = [key for key, value in upper.items() if isinstance(value, dict) and isinstance(lower.get(key), dict)]
    return lower | upper | {key: merge(lower[key], upper[key]) for key in nested}


def _find(name: str, beside: Path, children: tuple[Path, ...]) -> Path:
    places = [beside / Path(name).expanduser(), FOLDER / f"{name.removesuffix('.yaml')}.yaml"]
    found = [place.resolve() for place in places if place.is_file()]
    if not found:
        raise MissingFileError(f"{name} is neither a file nor a shipped recipe: {', '.join(recipe_names())}.")
    if found[0] in children:
        raise InputError(f"{found[0]} extends itself. Remove one of the `extends` on the way.")
    return found[0]


def _class_section(section: Any) -> Options:
    """Give ``class_path`` and ``init_args`` for a section that may name only the class, or only its settings."""
    if not isinstance(section, dict):
        return {} if section is None else {"class_path": section}
    settings = {key: value for key, value in section.items() if key not in CLASS_KEYS}
    spelled_out = {key: value for key, value in section.items() if key in CLASS_KEYS and value is not None}
    return merge(spelled_out, {"init_args": settings}) if settings else spelled_out
