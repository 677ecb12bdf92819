"""Put a command's options in their order: the checkpoint's, then the recipes', then the flags."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from vlnkit.agent.pretraining import WPCLPretrainer
from vlnkit.agent.weights.duet_names import duet_settings, duet_state
from vlnkit.cli.trained import add_trust_option, split_settings, usual_data
from vlnkit.errors import InputError
from vlnkit.recipes import Options, load_recipe, merge
from vlnkit.training.checkpoints import read_weights
from vlnkit.training.module import VLNModule
from vlnkit.training.saved import Saved
from vlnkit.training.trust import is_harmless, refusal
from vlnkit.utils.class_paths import find_class, full_name, own_name

CLASS_NAME = re.compile(r"(\w+\.)*\w+(?<!\.yaml)(?<!\.yml)(?<!\.json)")


def layered_arguments(command: str, arguments: list[str]) -> list[str]:
    """Rewrite a command line so that LightningCLI, which reads from left to right, meets the options in order.

    LightningCLI imports each class that it meets, so a checkpoint's options are checked before it sees any.
    """
    known, flags = _parser(command).parse_known_args(arguments)
    recipe: Options = {}
    for name in known.config:
        recipe = merge(recipe, load_recipe(name))
    if command != "fit":
        recipe.pop("init_from", None)  # where training starts from is not what the user wants scored
    for key in vars(known).keys() & {"ckpt_path", "init_from"}:
        recipe[key] = None if getattr(known, key) == "null" else getattr(known, key)
    if recipe.get("ckpt_path") is not None and vars(known).get("init_from", "null") != "null":
        raise InputError("--ckpt_path and --init_from both name weights. Give only one of them.")
    if known.model and CLASS_NAME.fullmatch(known.model):
        recipe = merge(recipe, {"model": {"class_path": known.model}})
    elif known.model:
        flags = ["--model", known.model, *flags]
    if isinstance(name := _class_path(recipe, "model"), str):
        recipe["model"]["class_path"] = full_name(name)
    if known.data:
        flags = ["--data", full_name(known.data) if CLASS_NAME.fullmatch(known.data) else known.data, *flags]

    known.settings = recipe.get("model", {}).get("init_args", {}) | split_settings(flags)[0]["model"]
    lowest: Options = {}
    if recipe.get("ckpt_path") is not None:
        lowest = _checkpoint_options(str(recipe["ckpt_path"]), command, recipe, known, flags)
        recipe = merge(recipe, {"init_from": None, "model": {"class_path": lowest["model"]["class_path"]}})
    elif recipe.get("init_from") is not None:
        source = str(recipe["init_from"])
        saved = Saved.find(source, _kind(recipe), trust=known.trust)
        if saved and not (known.model or _class_path(recipe, "model")):  # nothing else says what to train
            lowest = _stored_options(saved, recipe, known)
        else:
            recipe = merge(_architecture(source, saved, _model_class(recipe), known.settings), recipe)
    elif command != "fit" and not any(flag == "-h" or "help" in flag or "print_config" in flag for flag in flags):
        raise InputError("There are no weights to run. Give --ckpt_path FILE.")
    if command == "fit" and known.config and recipe.get("ckpt_path") is None:
        lowest["trainer"] = {"default_root_dir": str(Path("runs", Path(known.config[-1]).stem))}
    return [
        f"--config={json.dumps(layer, default=str, ensure_ascii=False)}" for layer in (lowest, recipe) if layer
    ] + flags


def _parser(command: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"vlnkit {command}", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    parser.add_argument("--model", "--model.class_path")
    parser.add_argument("--data", "--data.class_path")
    parser.add_argument("--ckpt_path", default=argparse.SUPPRESS)
    parser.add_argument("--init_from", default=argparse.SUPPRESS)
    add_trust_option(parser)
    return parser


def _checkpoint_options(path: str, command: str, recipe: Options, known: Any, flags: list[str]) -> Options:
    no_run = InputError(f"{path} holds no such run to resume. To start from its weights, use --init_from.")
    saved = Saved.find(path, _kind(recipe), trust=known.trust)
    if saved is None and Path(path).expanduser().is_file():
        settings = duet_settings(read_weights(path), path)
        if command == "fit":
            raise no_run
        model = {"class_path": _class_path(recipe, "model") or "vlnkit.WPCLAgent", "init_args": settings}
        if known.data or _data_named(recipe, known):
            return {"model": model}
        return {"model": model, "data": usual_data("follower", settings, path)}
    saved = saved or Saved.open(path)  # which says what is wrong
    options, trainer = _stored_options(saved, recipe, known), saved.stamp.options.trainer
    if command != "fit":
        return options | {"trainer": {"precision": trainer.get("precision")}}

    writer = find_class(own_name(saved.stamp.class_path) or options["model"]["class_path"], VLNModule)
    asked = _model_class(recipe)
    other_stage = writer and asked and issubclass(writer, WPCLPretrainer) != issubclass(asked, WPCLPretrainer)
    if other_stage or not saved.checkpoint.get("optimizer_states"):
        raise no_run
    replaced = {*recipe.get("trainer", {}), *(flag.partition("=")[0].removeprefix("--trainer.") for flag in flags)}
    risky = [] if saved.trust else [key for key, value in trainer.items() if not is_harmless(key, value)]
    for key in risky:
        if key not in replaced:
            raise refusal(path, f"trainer.{key} = {trainer[key]}", f"give --trainer.{key} yourself")
    options["trainer"] = {key: value for key, value in trainer.items() if key not in risky}
    options["trainer"]["default_root_dir"] = str(Path(path).parent)
    seed = saved.stamp.options.seed_everything
    return options if seed is None else options | {"seed_everything": seed}


def _stored_options(saved: Saved, recipe: Options, known: Any) -> Options:
    """Give the sections of the model and of its data."""
    asked, named = _model_class(recipe), _class_path(recipe, "model")
    if known.model and named and not (saved.trust or own_name(saved.stamp.class_path)):
        name = named
    else:
        name = saved.class_name(named)
        writer = find_class(name, VLNModule)
        if writer is None and asked is None:
            raise InputError(f"{saved.name} holds a {name}, which cannot be imported. Name its class with --model.")
        if asked and not (writer and issubclass(writer, asked)):  # a base class's recipe must not undo a subclass
            name = named
    options = {"model": {"class_path": name, "init_args": saved.settings_under(known.settings)}}
    data_named = _data_named(recipe, known)
    if saved.stamp.data:
        return options | {"data": saved.data_options(data_named)}
    if data_named or known.data:
        return options
    return options | {"data": usual_data(saved.stamp.kind, saved.settings, saved.name)}


def _architecture(source: str, saved: Saved | None, asked: type[VLNModule] | None, given: Options) -> Options:
    """Give the settings that a model needs for some weights to fit. BERT and LXMERT give none."""
    if asked and saved:
        settings = saved.settings_under(given)
    elif asked and Path(source).expanduser().is_file() and duet_state(checkpoint := read_weights(source)):
        settings = duet_settings(checkpoint, source)
    else:
        return {}
    return {"model": {"init_args": {name: settings[name] for name in asked.architecture if name in settings}}}


def _class_path(options: Options, section: str) -> Any:
    return options.get(section, {}).get("class_path")


def _data_named(recipe: Options, known: Any) -> str | None:
    return known.data if known.data and CLASS_NAME.fullmatch(known.data) else _class_path(recipe, "data")


def _model_class(recipe: Options) -> type[VLNModule] | None:
    return find_class(_class_path(recipe, "model"), VLNModule)  # the parser says what is wrong


def _kind(recipe: Options) -> str | None:
    return getattr(_model_class(recipe), "kind", None)
