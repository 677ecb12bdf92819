"""Rebuild what a checkpoint holds: its module, of whatever class, and the data that it was trained on."""

from typing import Any, Generic, NamedTuple, TypeVar

from vlnkit.data.modules import VLNDataModule
from vlnkit.training.checkpoints import STAMP, check_stamp, read_weights
from vlnkit.training.module import VLNModule
from vlnkit.utils.class_paths import find_class, require_class
from vlnkit.utils.precision import default_device
from vlnkit.utils.reading import PathLike

Module = TypeVar("Module", bound=VLNModule)


class Trained(NamedTuple, Generic[Module]):
    """A checkpoint's module, and its run's DataModule: None and no settings unless the command line trained it."""

    module: Module
    data_class: type[VLNDataModule] | None
    data_settings: dict[str, Any]


def load_trained(path: PathLike, base: type[Module]) -> Trained[Module]:
    """Load a checkpoint of ``base`` or of any subclass, on the default device and in eval mode."""
    checkpoint = read_weights(path)
    check_stamp(checkpoint, base.kind, path)
    name, data = checkpoint[STAMP]["class_path"], checkpoint[STAMP].get("options", {}).get("data", {})
    module = require_class(name, base, path).load_from_checkpoint(path, map_location=default_device()).eval()
    return Trained(module, find_class(data.get("class_path"), VLNDataModule), dict(data.get("init_args", {})))
