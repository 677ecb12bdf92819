"""A generator as a folder for the Hugging Face Hub: a PEFT adapter (or a whole model), its projection, its settings."""

from pathlib import Path
from typing import Any

import msgspec
from safetensors.torch import save_file
from torch import Tensor

from vlnkit.errors import MissingFileError
from vlnkit.speaker.bases import load_base
from vlnkit.speaker.generator import Generator
from vlnkit.speaker.scratch import SCRATCH
from vlnkit.training.checkpoints import read_weights
from vlnkit.training.provenance import Sources
from vlnkit.utils.outputs import check_output
from vlnkit.utils.reading import PathLike, Stamped, read_stored
from vlnkit.utils.writing import atomic, write_json

FORMAT_VERSION = 1
CARD, PROJECTION, ADAPTER = "speaker.json", "projection.safetensors", "adapter_model.safetensors"


class Card(Stamped):
    """The constructor's arguments, what made the training features, and the training text's common phrases."""

    settings: dict[str, Any]
    features: Sources = msgspec.field(default_factory=dict)
    phrases: dict[str, float] = msgspec.field(default_factory=dict)


def write_folder(folder: PathLike, generator: Generator, settings: dict[str, Any], features: Sources) -> None:
    """Write the generator, and the settings that rebuild it."""
    check_output(folder)
    with atomic(folder) as staged:
        # Left to decide about the embeddings, PEFT would ask the Hub.
        generator.model.save_pretrained(staged, **({"save_embedding_layers": False} if _adapted(settings) else {}))
        generator.tokenizer.save_pretrained(staged)
        save_file(generator.projection.state_dict(), staged / PROJECTION)
        write_json(staged / CARD, Card(FORMAT_VERSION, settings, features, generator.phrases))


def find_folder(name: PathLike, revision: str | None = None) -> Path:
    """Give a local folder as it is, or download a repository from the Hub."""
    from huggingface_hub import snapshot_download

    if (folder := Path(name).expanduser()).is_dir():
        return folder
    try:
        return Path(snapshot_download(str(name), revision=revision))
    except (OSError, ValueError) as error:
        raise MissingFileError(f"{name} is neither a folder nor a Hub repository that you can read.") from error


def read_card(folder: Path) -> Card:
    """Read what a folder says about its generator. One that was trained whole is its own base."""
    card = read_stored(folder / CARD, Card, "speaker's settings file", FORMAT_VERSION)
    if not _adapted(card.settings) and card.settings.get("generator") != SCRATCH:
        card.settings |= {"generator": str(folder), "generator_revision": None}
    return card


def read_generator(folder: Path) -> dict[str, Tensor]:
    """Give the folder's weights under the names of ``Generator.trained_weights``."""
    if _adapted(read_card(folder).settings):
        adapter = read_weights(folder / ADAPTER).items()  # PEFT's files leave out the adapter's name
        model = {f"{name.removesuffix('.weight')}.default.weight": tensor for name, tensor in adapter}
    else:
        model = dict(load_base(str(folder), None, None).named_parameters())
    parts = {"model": model, "projection": read_weights(folder / PROJECTION)}
    return {f"{part}.{name}": tensor for part, weights in parts.items() for name, tensor in weights.items()}


def _adapted(settings: dict[str, Any]) -> bool:
    return bool(settings.get("lora_rank")) and settings.get("generator") != SCRATCH
