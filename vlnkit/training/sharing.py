"""Write either model as a folder to share, and upload it."""

import shutil
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vlnkit.errors import InputError
from vlnkit.training import provenance
from vlnkit.training.checkpoints import STAMP
from vlnkit.training.folders import HUB_NAME, ShortNames, config_file, write_config
from vlnkit.training.model_card import model_card
from vlnkit.utils.hugging_face import true_cause
from vlnkit.utils.outputs import check_output
from vlnkit.utils.progress import say
from vlnkit.utils.reading import PathLike
from vlnkit.utils.writing import atomic, write_text

if TYPE_CHECKING:
    from vlnkit.training.stored import StoredModule

TRAINING_ONLY = ("allow_held_out", "extra_annotations", "extra_share", "mirror", "seed")
OF_THE_RUN = ("options", "ran_on", "slurm")
SPLITS = ("train_split", "val_splits", "test_split", "predict_split")


def write_folder(module: "StoredModule", folder: PathLike, overwrite: bool = False, name: str | None = None) -> None:
    """Write a model folder. ``name`` is what its card calls it, by default the folder's name."""
    check_folder(folder, overwrite)
    checkpoint = module.as_checkpoint()
    stamp = {key: value for key, value in checkpoint[STAMP].items() if key not in OF_THE_RUN}
    data = stamp["data"].get("init_args", {})
    names = ShortNames(data.get("root"))
    settings = {key: value for key, value in checkpoint["hyper_parameters"].items() if not key.startswith("_")}
    with atomic(folder, replace_folder=overwrite) as staged:
        staged.mkdir()
        # A list among the settings is a vocabulary or numbers, and a token may look like a path.
        settings |= names.shorten({key: value for key, value in settings.items() if isinstance(value, str)})
        module.write_files(staged, settings)
        config = stamp | {
            "settings": settings,
            "options": {"trainer": {"precision": module.asked_precision}},
            "features": {kind: provenance.without_folders(source) for kind, source in stamp["features"].items()},
            "data": stamp["data"] and stamp["data"] | {"init_args": names.shorten(running_options(data, module))},
        }
        write_config(staged, config, names.places)
        frozen = {key: (settings[key], settings.get(f"{key}_revision")) for key in module.frozen_models}
        write_text(staged / "README.md", model_card(name or staged.name, config, frozen))
        for file in staged.glob("*.safetensors"):  # safetensors lets only the owner read its files
            shutil.copymode(staged / "README.md", file)
    for key, (base, _) in frozen.items():
        if base in names.places:
            say(f"The {key} is a local folder, and is not included. Elsewhere, give a copy with --model.{key} FOLDER.")


def check_folder(folder: PathLike, overwrite: bool, source: PathLike | None = None) -> None:
    """Refuse to write over anything but a model folder, and over that unless asked."""
    if Path(folder).expanduser().is_file():
        raise InputError(f"{folder} already exists, and is a file. Name a folder to write.")
    config = config_file(Path(folder).expanduser())
    check_output(folder, overwrite, inputs=[source], folder_mark=config.name if config else None)


def running_options(options: dict[str, Any], module: "StoredModule") -> dict[str, Any]:
    """Leave out of a DataModule's arguments its root, what only training needs, and any splits that are files."""
    dropped = {"root", *TRAINING_ONLY, *([] if provenance.LISTS in module.inputs_read else ["object_lists"])}
    return {
        key: running_options(value, module) if isinstance(value, dict) else value
        for key, value in options.items()
        if key not in dropped and not (key in SPLITS and "." in str(value))
    }


def push(module: "StoredModule", name: str, private: bool, overwrite: bool, token: str | None) -> str:
    """Upload a model folder as one commit, and give that commit's address."""
    from huggingface_hub import HfApi
    from huggingface_hub.errors import HfHubHTTPError

    if "@" in name or not HUB_NAME.fullmatch(name):
        raise InputError(f"{name!r} is not the name of a Hub repository. Write it as owner/name.")
    hub = HfApi(token=token)
    with tempfile.TemporaryDirectory() as scratch:
        write_folder(module, folder := Path(scratch, "model"), name=name)
        try:
            hub.create_repo(name, private=private, exist_ok=overwrite)
            return hub.upload_folder(repo_id=name, folder_path=folder, commit_message="Upload with vlnkit").commit_url
        except HfHubHTTPError as error:
            if error.response.status_code == 409:
                raise InputError(f"{name} already exists. Choose another name, or pass overwrite=True.") from error
            raise InputError(f"Cannot upload {name}: {true_cause(error, name)}") from error
