"""The options with which a plain command opens a stored model and its data, spelt as ``validate`` spells them."""

import argparse
import re
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import yaml

from vlnkit.errors import InputError
from vlnkit.recipes import Options, load_recipe
from vlnkit.utils.yaml_files import parse_value

if TYPE_CHECKING:
    from vlnkit.training.saved import Saved
    from vlnkit.training.stored import StoredModule

SETTING = re.compile(r"--(model|data)\.(\w+)(?:=(.*))?", re.DOTALL)
# The widths of the object features that DUET and ScaleVLN publish, and the recipe that reads each.
RECIPES_BY_OBJECT_WIDTH = {0: "r2r-duet", 768: "reverie-duet", 2048: "soon-duet"}


def add_trust_option(parser: Any) -> None:
    """Add the option with which every command lets a stored model name classes that are not vlnkit's."""
    parser.add_argument("--trust", action="store_true", help="let the checkpoint import any class that it names")


def model_parser(command: str, description: str | None, kind: str) -> argparse.ArgumentParser:
    """Make a parser for a command that opens one stored model. Read it with ``parse_with_settings``."""
    epilog = "--model.NAME VALUE and --data.NAME VALUE replace a stored setting, such as a folder that has moved."
    parser = argparse.ArgumentParser(f"vlnkit {command}", description=description, epilog=epilog)
    parser.add_argument("checkpoint", help=f"a {kind}'s checkpoint, model folder or Hub name")
    parser.add_argument("--model", metavar="CLASS", help="the model's class, where it is not vlnkit's")
    parser.add_argument("--data", metavar="CLASS", help="the same for its DataModule")
    add_trust_option(parser)
    return parser


def parse_with_settings(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    """Parse a command line, and gather its dotted options as ``model_settings`` and ``data_settings``."""
    settings, others = split_settings(arguments)
    dotted = argparse.Namespace(model_settings=settings["model"], data_settings=settings["data"])
    return parser.parse_args(others, dotted)


def split_settings(arguments: list[str]) -> tuple[dict[str, Options], list[str]]:
    """Give the ``model`` and ``data`` settings on a command line, and its other words."""
    settings: dict[str, Options] = {"model": {}, "data": {}}
    others, words = [], iter(arguments)
    for word in words:
        found = SETTING.fullmatch(word)
        if not found or (value := next(words, None) if found[3] is None else found[3]) is None:
            others.append(word)
            continue
        section, name = found[1], found[2]
        settings[section][name] = value
        with suppress(yaml.YAMLError, ValueError):  # then it is text
            settings[section][name] = value if name == "root" else parse_value(value)
    return settings, others


def open_model(options: argparse.Namespace, base: "type[StoredModule]") -> tuple["Saved", Any]:
    """Open what the options name, and build its module in eval mode."""
    from vlnkit.training.saved import Saved

    saved = Saved.open(options.checkpoint, getattr(base, "kind", None), trust=options.trust)
    return saved, saved.module_class(base, options.model).restore(saved, options.model_settings).eval()


def usual_data(kind: str, settings: Options, source: object) -> Options:
    """Give DUET's data for a follower that does not say what it was trained on, going by its object features."""
    width = settings.get("object_feature_size", 0)
    # REVERIE's objects usually share the views' backbone. ResNet's 2048 would fit SOON's objects just as well.
    if width and width == settings.get("feature_size"):
        width = None if width == 2048 else 768
    if kind != "follower" or width not in RECIPES_BY_OBJECT_WIDTH:
        raise InputError(
            f"{source} does not say what its task is. Name its DataModule, as in --data R2RDataModule, with "
            "--data.view_features FILE."
        )
    return load_recipe(RECIPES_BY_OBJECT_WIDTH[width])["data"]
