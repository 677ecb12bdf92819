"""What a stored file may name without the user's word. Importing a module runs it, and so may building a class."""

import re
from collections.abc import Iterator
from typing import Any

from vlnkit.errors import InputError
from vlnkit.utils.class_paths import own_name

TRUST_FLAG = "--trust"
# These run no code that their arguments name, and write only where a plain word says: below the working folder.
HARMLESS_CLASSES = {
    *(f"vlnkit.training.{name}" for name in ("callbacks.KeepCheckpoints", "pictures.LogPictures")),
    "vlnkit.training.progress.ShowProgress",
    *(f"lightning.pytorch.loggers.{name}" for name in ("CSVLogger", "TensorBoardLogger")),
    *(
        f"lightning.pytorch.callbacks.{name}"
        for name in (
            *("DeviceStatsMonitor", "EarlyStopping", "GradientAccumulationScheduler", "LearningRateMonitor"),
            *("EMAWeightAveraging", "ModelSummary", "Timer", "TQDMProgressBar"),
        )
    ),
}
PLAIN_WORD = re.compile(r"\.?|[\d:]+|\w[\w /-]*")  # no import path, no way up, no root and no address
# The Trainer's options whose types hold no class, and the names that Lightning looks up among its own.
PLAIN_OPTIONS = (
    *("default_root_dir", "deterministic", "devices", "gradient_clip_algorithm", "max_time", "precision"),
    "val_check_interval",
)
KNOWN_NAMES = {
    "accelerator": re.compile("auto|cpu|cuda|gpu|mps"),
    "strategy": re.compile(r"auto|single_device|ddp(_spawn|_fork|_notebook)?(_find_unused_parameters_(true|false))?"),
    "profiler": re.compile("simple|advanced"),
}


def refusal(source: object, asks: object, instead: str | None = None) -> InputError:
    """Give the error for a file that asks for more than vlnkit's own classes."""
    other_way = f", or else {instead}" if instead else ""
    return InputError(
        f"{source} asks for {asks}, which could run code or write files. If you trust it, add {TRUST_FLAG} "
        f"(in Python, trust=True){other_way}."
    )


def foreign_classes(settings: Any) -> Iterator[str]:
    """Name the classes in a model's or a DataModule's arguments that are not vlnkit's."""
    if isinstance(settings, dict):
        for key, value in settings.items():
            if str(key).endswith("class_path") and own_name(str(value)) != value:
                yield str(value)
            yield from foreign_classes(value)
    elif isinstance(settings, list | tuple):
        for value in settings:
            yield from foreign_classes(value)


def is_harmless(option: str, value: Any) -> bool:
    """Say whether the Trainer can be given a recorded option without importing or running anything foreign."""
    if value is None or isinstance(value, int | float) or option in PLAIN_OPTIONS:
        return True
    if isinstance(value, str):
        return option in KNOWN_NAMES and bool(KNOWN_NAMES[option].fullmatch(value))
    if isinstance(value, list):
        return all(is_harmless(option, each) for each in value)
    if not isinstance(value, dict) or not value.keys() <= {"class_path", "init_args"}:
        return False
    return str(value.get("class_path")) in HARMLESS_CLASSES and _is_plain(value.get("init_args"))


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        if "class_path" in value or value.get("overwrite"):
            return False
        return all(_is_plain(key) and _is_plain(each) for key, each in value.items())
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return bool(PLAIN_WORD.fullmatch(value)) if isinstance(value, str) else isinstance(value, int | float | None)
