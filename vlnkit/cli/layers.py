"""Put a command's options in their order: the checkpoint's, then the recipes', then the flags."""

import argparse
import json
from pathlib import Path
from typing import Any

from vlnkit.errors import InputError
from vlnkit.recipes import Options, load_recipe, merge
from vlnkit.training.checkpoints import STAMP, check_stamp, read_weights


def layered_arguments(command: str, arguments: list[str]) -> list[str]:
    """Rewrite a command line so that LightningCLI, which reads from left to right, meets the options in order."""
    parser = argparse.ArgumentParser(prog=f"vlnkit {command}", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    parser.add_argument("--ckpt_path", default=argparse.SUPPRESS)
    parser.add_argument("--init_from", default=argparse.SUPPRESS)
    known, flags = parser.parse_known_args(arguments)
    files = {key: None if value == "null" else value for key, value in vars(known).items() if key != "config"}

    recipe: Options = {}
    for name in known.config:
        recipe = merge(recipe, load_recipe(name))
    if command != "fit":
        recipe.pop("init_from", None)  # where training starts from is not what the user wants scored
    recipe |= files
    asks_for_help = any(flag == "-h" or flag.endswith("help") or "print_config" in flag for flag in flags)
    if command != "fit" and not asks_for_help and all(recipe.get(key) is None for key in ("ckpt_path", "init_from")):
        raise InputError("There are no weights to run. Give --ckpt_path FILE.")
    stored: Options = {}
    if recipe.get("ckpt_path") is not None:
        stored = _checkpoint_options(str(recipe["ckpt_path"]), command, has_data="data" in recipe)
        recipe["init_from"] = None
    elif recipe.get("init_from") is not None and "model" in recipe:
        recipe = merge({"model": {"init_args": _architecture(str(recipe["init_from"]))}}, recipe)
    if command == "fit" and known.config and not stored:
        stored = {"trainer": {"default_root_dir": str(Path("runs", Path(known.config[-1]).stem))}}
    if "model" in stored and "model" in recipe:
        recipe["model"].setdefault("class_path", stored["model"]["class_path"])
    return [f"--config={json.dumps(layer, default=str)}" for layer in (stored, recipe) if layer] + flags


def _checkpoint_options(path: str, command: str, has_data: bool) -> Options:
    checkpoint = read_weights(path)
    if command == "fit" and not checkpoint.get("optimizer_states"):
        raise InputError(f"{path} holds no training state to resume. To start from its weights, use --init_from.")
    if STAMP in checkpoint:
        check_stamp(checkpoint, checkpoint[STAMP]["kind"], path)
        stamp, settings = checkpoint[STAMP], checkpoint["hyper_parameters"]
    else:
        stamp, settings = {"kind": "follower", "class_path": "vlnkit.WPCLAgent"}, _duet_settings(checkpoint, path)
    options = dict(stamp.get("options", {}))
    options["model"] = {"class_path": stamp["class_path"], "init_args": dict(settings)}
    if command == "fit":
        return merge(options, {"trainer": {"default_root_dir": str(Path(path).parent)}})
    options["trainer"] = {"precision": options.get("trainer", {}).get("precision")}
    if "data" not in options and not has_data and stamp["kind"] == "follower":
        options["data"] = load_recipe(f"{_duet_task(settings)}-duet")["data"]
    return options


def _architecture(source: str) -> dict[str, Any]:
    """Give the settings that a model needs for a file's weights to fit. A folder or a Hub name gives none."""
    if not Path(source).expanduser().is_file():
        return {}
    from vlnkit.agent.duet import duet_state

    checkpoint = read_weights(source)
    if STAMP in checkpoint:
        return {name: checkpoint["hyper_parameters"][name] for name in checkpoint[STAMP].get("architecture", ())}
    return _duet_settings(checkpoint, source) if duet_state(checkpoint) else {}


def _duet_settings(checkpoint: dict[str, Any], path: str) -> dict[str, Any]:
    from vlnkit.agent.duet import duet_settings

    return duet_settings(checkpoint, path)


def _duet_task(settings: dict[str, Any]) -> str:
    objects = settings.get("object_feature_size", 0)
    return "r2r" if not objects else "reverie" if objects == settings["feature_size"] else "soon"
