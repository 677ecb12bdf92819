"""A generator's files in a model folder: a PEFT adapter or a whole model, its tokenizer, and its projection."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from torch import Tensor

from vlnkit.speaker.bases import load_base
from vlnkit.speaker.generator import Generator
from vlnkit.speaker.scratch import SCRATCH
from vlnkit.training.checkpoints import read_weights
from vlnkit.training.folders import HERE
from vlnkit.utils.writing import write_json

PROJECTION, ADAPTER, ADAPTER_CONFIG = "projection.safetensors", "adapter_model.safetensors", "adapter_config.json"


def is_adapted(settings: Mapping[str, Any], network: str = "generator") -> bool:
    """Say whether a network is adapters on a frozen base. Otherwise all of it trains."""
    return bool(settings.get("lora_rank")) and settings.get(network) != SCRATCH


def write_generator(folder: Path, generator: Generator, settings: dict[str, Any]) -> None:
    """Write the generator. One that was trained whole becomes its own base in ``settings``."""
    if is_adapted(settings):
        generator.model.save_pretrained(folder, save_embedding_layers=False)  # left to decide, PEFT would ask the Hub
        base = {"base_model_name_or_path": settings["generator"], "revision": settings["generator_revision"]}
        write_json(folder / ADAPTER_CONFIG, json.loads((folder / ADAPTER_CONFIG).read_bytes()) | base)
    else:
        generator.model.save_pretrained(folder)
        if settings["generator"] != SCRATCH:
            settings |= {"generator": HERE, "generator_revision": None}
    generator.tokenizer.save_pretrained(folder)
    save_file(generator.projection.state_dict(), folder / PROJECTION)


def read_generator(folder: Path, settings: Mapping[str, Any]) -> dict[str, Tensor]:
    """Give the folder's weights under the names of ``Generator.trained_weights``."""
    if is_adapted(settings):
        adapter = read_weights(folder / ADAPTER).items()  # PEFT's files leave out the adapter's name
        model = {f"{name.removesuffix('.weight')}.default.weight": tensor for name, tensor in adapter}
    else:
        model = dict(load_base(str(folder), None, None).named_parameters())
    parts = {"model": model, "projection": read_weights(folder / PROJECTION)}
    return {f"{part}.{name}": tensor for part, weights in parts.items() for name, tensor in weights.items()}
