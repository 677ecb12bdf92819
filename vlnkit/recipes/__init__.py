"""The shipped recipes: LightningCLI configurations that build on one another with ``extends``."""

import re
from collections.abc import Iterable, Iterator
from functools import reduce
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import yaml

from vlnkit.errors import InputError, MissingFileError
from vlnkit.utils.reading import read_text
from vlnkit.utils.yaml_files import read_yaml

FOLDER = Path(__file__).parent
GROUPS = ("captions", "papers")  # their recipes go by their bare names, and the others as parts/<name>
CLASS_KEYS = ("class_path", "init_args", "dict_kwargs")
MOST_FILES = 100
Options = dict[str, Any]


def recipe_names() -> list[str]:
    """List the shipped recipes."""
    return sorted(path.stem for path in FOLDER.glob("*/*.yaml") if path.parent.name in GROUPS)


def load_recipe(name: str) -> Options:
    """Read a YAML file or a shipped recipe, on top of those that it ``extends``, which apply in their order."""
    return reduce(merge, (options for _, options in _layers(name)))


def shipped_settings(names: Iterable[str]) -> set[str]:
    """Name the model's settings to which some recipes, in their order, leave the value that vlnkit ships."""
    layers = (layer for name in names for layer in _layers(name))
    last = {setting: path for path, options in layers for setting in options.get("model", {}).get("init_args", {})}
    return {setting for setting, path in last.items() if path.is_relative_to(FOLDER.resolve())}


def recipe_summary(name: str) -> str:
    """Give the comment at the top of a recipe."""
    return " ".join(line.lstrip("# ") for line in _heading(_find(name, Path())))


def recipe_text(name: str) -> str:
    """Give a recipe as one YAML text that extends nothing, with the comments of the files that make it up."""
    *parents, own = dict.fromkeys(path for path, _ in _layers(name))
    headings = [line for path in (own, *parents) for line in _heading(path)]
    source = "\n".join(map(read_text, (*parents, own)))
    remarks = dict(re.findall(r"^ *(\w+: [^#\n]*?) +(#.*)$", source, re.MULTILINE))
    options = load_recipe(name)
    sections = {key: options[key] for key in ("init_from", "model", "data") if key in options} | options
    for key in sections.keys() & {"model", "data"}:
        sections[key] = dict(sorted(sections[key].items(), key=lambda pair: CLASS_KEYS.index(pair[0])))
    lines = yaml.safe_dump(sections, sort_keys=False, allow_unicode=True).splitlines()
    return "\n".join(headings + [f"{line}  {remarks.get(line.strip(), '')}".rstrip() for line in lines]) + "\n"


def merge(lower: Options, upper: Options) -> Options:
    """Lay one set of options over another, section by section."""
    nested = [key for key, value in upper.items() if isinstance(value, dict) and isinstance(lower.get(key), dict)]
    return lower | upper | {key: merge(lower[key], upper[key]) for key in nested}


def _layers(name: str) -> list[tuple[Path, Options]]:
    """Give each file that makes up a recipe, with its own options, in the order in which they apply."""

    def walk(path: Path, children: tuple[Path, ...]) -> Iterator[tuple[Path, Options]]:
        if path in children:
            raise InputError(f"{path} extends itself. Remove one of the `extends` on the way.")
        own = _own_options(path)
        parents = own.pop("extends", None) or []
        for parent in parents if isinstance(parents, list) else [parents]:
            yield from walk(_find(str(parent), path.parent), (*children, path))
        yield path, own

    layers = list(islice(walk(_find(name, Path()), ()), MOST_FILES + 1))
    if len(layers) > MOST_FILES:
        raise InputError(f"{name} extends too many files. The limit is {MOST_FILES}.")
    return layers


def _find(name: str, beside: Path) -> Path:
    shipped = (FOLDER / group / f"{name.removesuffix('.yaml')}.yaml" for group in (*GROUPS, ""))
    places = [beside / Path(name).expanduser(), *shipped]
    if found := next((place for place in places if place.is_file()), None):
        return found.resolve()
    raise MissingFileError(f"{name} is neither a file nor a shipped recipe: {', '.join(recipe_names())}.")


def _heading(path: Path) -> list[str]:
    return list(takewhile(lambda line: line.startswith("#"), read_text(path).splitlines()))


def _own_options(path: Path) -> Options:
    own = read_yaml(path) or {}
    if not isinstance(own, dict) or not all(isinstance(key, str) for key in own):
        raise InputError(f"{path} is not a recipe. It needs sections such as model, data and trainer.")
    if own.get("trainer", {}) is None:  # all its lines are commented out, which must not undo the parent's
        del own["trainer"]
    own |= {key: _class_section(own[key]) for key in ("model", "data") if key in own}
    for section, key in ((own, "trainer"), (own.get("model", {}), "init_args"), (own.get("data", {}), "init_args")):
        if not isinstance(section.get(key, {}), dict):
            raise InputError(f"{path}: {key} must hold settings, each as `name: value` on an indented line.")
    return own


def _class_section(section: Any) -> Options:
    """Give ``class_path`` and ``init_args`` for a section that may name only the class, or only its settings."""
    if not isinstance(section, dict):
        return {} if section is None else {"class_path": section}
    settings = {key: value for key, value in section.items() if key not in CLASS_KEYS}
    spelled_out = {key: value for key, value in section.items() if key in CLASS_KEYS and value is not None}
    return merge(spelled_out, {"init_args": settings}) if settings else spelled_out
