"""Put a command's options in their order: the checkpoint's, then the recipes', then the flags."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import vlnkit
from vlnkit.agent.pretraining import WPCLPretrainer
from vlnkit.agent.weights.duet_names import duet_settings, duet_state
from vlnkit.errors import InputError
from vlnkit.recipes import Options, load_recipe, merge
from vlnkit.training.checkpoints import STAMP, check_stamp, read_weights
from vlnkit.training.module import VLNModule
from vlnkit.utils.class_paths import find_class

CLASS_NAME = re.compile(r"(\w+\.)*\w+(?<!\.yaml)(?<!\.yml)(?<!\.json)")


def layered_arguments(command: str, arguments: list[str]) -> list[str]:
    """Rewrite a command line so that LightningCLI, which reads from left to right, meets the options in order."""
    parser = argparse.ArgumentParser(prog=f"vlnkit {command}", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    parser.add_argument("--model")
    parser.add_argument("--ckpt_path", default=argparse.SUPPRESS)
    parser.add_argument("--init_from", default=argparse.SUPPRESS)
    known, flags = parser.parse_known_args(arguments)

    recipe: Options = {}
    for name in known.config:
        recipe = merge(recipe, load_recipe(name))
    if command != "fit":
        recipe.pop("init_from", None)  # where training starts from is not what the user wants scored
    for key in vars(known).keys() & {"ckpt_path", "init_from"}:
        recipe[key] = None if getattr(known, key) == "null" else getattr(known, key)
    if known.model and CLASS_NAME.fullmatch(known.model):
        recipe = merge(recipe, {"model": {"class_path": known.model}})
    elif known.model:
        flags = ["--model", known.model, *flags]
    if (name := recipe.get("model", {}).get("class_path")) in dir(vlnkit):
        recipe["model"]["class_path"] = f"vlnkit.{name}"

    lowest: Options = {}
    if recipe.get("ckpt_path") is not None:
        lowest = _checkpoint_options(str(recipe["ckpt_path"]), command, recipe)
        recipe = merge(recipe, {"init_from": None, "model": {"class_path": lowest["model"]["class_path"]}})
    elif recipe.get("init_from") is not None:
        recipe = merge(_architecture(str(recipe["init_from"]), _model_class(recipe)), recipe)
    elif command != "fit" and not any(flag == "-h" or "help" in flag or "print_config" in flag for flag in flags):
        raise InputError("There are no weights to run. Give --ckpt_path FILE.")
    if command == "fit" and known.config and not lowest:
        lowest = {"trainer": {"default_root_dir": str(Path("runs", Path(known.config[-1]).stem))}}
    return [
        f"--config={json.dumps(layer, default=str, ensure_ascii=False)}" for layer in (lowest, recipe) if layer
    ] + flags


def _checkpoint_options(path: str, command: str, recipe: Options) -> Options:
    checkpoint, asked = read_weights(path), _model_class(recipe)
    if STAMP in checkpoint:
        stamp, settings = checkpoint[STAMP], checkpoint["hyper_parameters"]
        check_stamp(checkpoint, asked.kind if asked else stamp["kind"], path)
    else:
        stamp, settings = {"kind": "follower", "class_path": "vlnkit.WPCLAgent"}, duet_settings(checkpoint, path)
    model = {"class_path": stamp["class_path"], "init_args": dict(settings)}
    writer = _model_class({"model": model})
    if writer is None and asked is None:
        raise InputError(f"{path} holds a {stamp['class_path']}, which cannot be imported. Name it with --model.")
    # A recipe for the base class must not undo a subclass's overrides.
    if asked and not (writer and issubclass(writer, asked)):
        model["class_path"] = recipe["model"]["class_path"]
    options = stamp.get("options", {}) | {"model": model}

    if command == "fit":
        other_stage = writer and asked and issubclass(writer, WPCLPretrainer) != issubclass(asked, WPCLPretrainer)
        if other_stage or not checkpoint.get("optimizer_states"):
            raise InputError(f"{path} holds no such run to resume. To start from its weights, use --init_from.")
        return merge(options, {"trainer": {"default_root_dir": str(Path(path).parent)}})
    options["trainer"] = {"precision": options.get("trainer", {}).get("precision")}
    if "data" not in options and "data" not in recipe and stamp["kind"] == "follower":
        options["data"] = load_recipe(f"{_duet_task(settings)}-duet")["data"]
    return options


def _architecture(source: str, asked: type[VLNModule] | None) -> Options:
    """Give the settings that a model needs for a file's weights to fit. A folder or a Hub name gives none."""
    if asked is None or not Path(source).expanduser().is_file():
        return {}
    checkpoint, settings = read_weights(source), {}
    if STAMP in checkpoint:
        check_stamp(checkpoint, asked.kind, source)
        settings = checkpoint["hyper_parameters"]
    elif duet_state(checkpoint):
        settings = duet_settings(checkpoint, source)
    return {"model": {"init_args": {name: settings[name] for name in asked.architecture if name in settings}}}


def _model_class(options: Options) -> type[VLNModule] | None:
    return find_class(options.get("model", {}).get("class_path"), VLNModule)  # the parser says what is wrong


def _duet_task(settings: dict[str, Any]) -> str:
    objects = settings.get("object_feature_size", 0)
    return "r2r" if not objects else "reverie" if objects == settings["feature_size"] else "soon"
