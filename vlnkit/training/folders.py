"""A model as a folder, on disk or on the Hugging Face Hub: its config file, and the paths that are kept out of it."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from vlnkit.errors import InputError, MissingFileError
from vlnkit.training.checkpoints import STAMP
from vlnkit.utils.cache import cache_folder, file_digest
from vlnkit.utils.hugging_face import true_cause
from vlnkit.utils.nested import map_leaves
from vlnkit.utils.reading import PathLike, read_json
from vlnkit.utils.writing import write_json, write_text

CONFIGS = {"follower": "follower.json", "speaker": "speaker.json"}
HERE = "."  # as a setting's value, the folder itself
HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/[\w.-]+)(@(?P<revision>[\w./-]+))?")
WEIGHT_SUFFIXES = (".ckpt", ".pt", ".pth", ".bin", ".safetensors")
DOWNLOADED = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]


def is_hub_name(source: PathLike) -> bool:
    """Say whether a name is taken for ``owner/repository[@revision]``, and not for a path."""
    if not isinstance(source, str) or not HUB_NAME.fullmatch(source) or source.endswith(WEIGHT_SUFFIXES):
        return False
    return not Path(source.partition("/")[0]).exists()


def config_file(folder: Path) -> Path | None:
    """Give a model folder's config. Any other path has none."""
    return next((folder / name for name in CONFIGS.values() if (folder / name).is_file()), None)


def download(name: str, revision: str | None = None) -> Path | None:
    """Fetch a vlnkit model from the Hub, or find it in the cache. None if no config of one can be had there."""
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.errors import EntryNotFoundError

    repository, _, named = name.partition("@")
    revision = revision or named or None
    try:
        for config in CONFIGS.values():
            with suppress(EntryNotFoundError):
                hf_hub_download(repository, config, revision=revision)
                return Path(snapshot_download(repository, revision=revision, allow_patterns=DOWNLOADED))
    except (OSError, ValueError) as error:
        cause = true_cause(error, repository)
        raise MissingFileError(f"There is no checkpoint file at {name!r}, and the Hub refuses it: {cause}") from error
    return None


def read_config(file: Path) -> dict[str, Any]:
    """Give what a folder says of its model, as a checkpoint without weights."""
    stamp = read_json(file, dict[str, Any], "model folder's config")
    settings = stamp.pop("settings", None)
    if not isinstance(settings, dict):
        raise InputError(f"{file} holds no settings. Export the model again.")
    if stamp.get("format_version") == 1:  # only speakers had folders, which held all of a generator that trained whole
        stamp |= {"kind": "speaker", "class_path": "vlnkit.InstructionGAN"}
        if not settings.get("lora_rank") and settings.get("generator") != "from-scratch":
            settings |= {"generator": HERE, "generator_revision": None}
    places = _remembered_places(file)
    stamp["data"] = _replace_texts(stamp.get("data", {}), places)
    settings = _replace_texts(settings, places)
    settings |= {name: str(file.parent.absolute()) for name, value in settings.items() if value == HERE}
    return {STAMP: stamp, "hyper_parameters": settings}


def write_config(folder: Path, config: dict[str, Any], places: dict[str, str]) -> None:
    """Write a folder's config, and note in this machine's cache which paths its short names stand for."""
    file = folder / CONFIGS[config["kind"]]
    write_text(file, msgspec.json.format(msgspec.json.encode(config)).decode() + "\n")
    if places:
        with suppress(OSError):  # without a cache, the user names them as on any other machine
            write_json(_note(file), places)


class ShortNames:
    """Takes the paths of this machine out of a model's options.

    Attributes:
        places: The path that each short name stands for.
    """

    def __init__(self, root: str | None) -> None:
        self.root = root
        self.places: dict[str, str] = {}

    def shorten(self, value: Any) -> Any:
        """Name a file by its place in the data root, or else by its last part. A model's folder gets ``./`` too."""
        return map_leaves(self._short_name, value)

    def _short_name(self, value: Any) -> Any:
        if not isinstance(value, str) or not (Path(value).anchor or value.startswith(("~", ".."))):
            return value
        path = Path(value).expanduser().absolute()
        is_model = (path / "config.json").is_file()
        if self.root and path.is_relative_to(self.root) and not is_model:
            return path.relative_to(self.root).as_posix()
        name = f"./{path.name}" if is_model else path.name
        while self.places.setdefault(name, str(path)) != str(path):
            name += "_"
        return name


def _note(config: Path) -> Path:
    return cache_folder() / "exports" / f"{file_digest(config)}.json"


def _remembered_places(config: Path) -> dict[str, str]:
    with suppress(OSError, ValueError):
        return {name: path for name, path in json.loads(_note(config).read_bytes()).items() if Path(path).exists()}
    return {}


def _replace_texts(value: Any, replacements: dict[str, str]) -> Any:
    return map_leaves(lambda leaf: replacements.get(leaf, leaf) if isinstance(leaf, str) else leaf, value)
