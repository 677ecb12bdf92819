"""The one way to open a stored model: a checkpoint, a model folder or a repository on the Hub."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from vlnkit.data.base import VLNDataModule
from vlnkit.data.modules import datamodule_for
from vlnkit.errors import InputError, MissingFileError
from vlnkit.tasks import task_names
from vlnkit.training import folders
from vlnkit.training.checkpoints import NOT_OURS, STAMP, Stamp, check_stamp, read_weights
from vlnkit.training.trust import foreign_classes, refusal
from vlnkit.utils.class_paths import argument_names, full_name, own_name, require_class
from vlnkit.utils.reading import PathLike

T = TypeVar("T")


@dataclass(frozen=True)
class Saved:
    """What a stored model says about itself. Opening it imports and builds nothing.

    Attributes:
        name: What the user called it.
        path: The checkpoint, or the folder.
        checkpoint: Its entries. Those of a folder lack the weights, which only the module can read.
        trust: Whether the user lets it name classes that are not vlnkit's.
    """

    name: str
    path: Path
    checkpoint: dict[str, Any]
    stamp: Stamp
    trust: bool = False

    @classmethod
    def open(cls, source: PathLike, kind: str | None = None, revision: str | None = None, trust: bool = False) -> Self:
        """Open a model that vlnkit stored, and refuse one that is not of this ``kind``."""
        if (saved := cls.find(source, kind, revision, trust)) is not None:
            return saved
        if folders.is_hub_name(source):
            raise MissingFileError(
                f"There is no checkpoint file at {str(source)!r}, nor can a vlnkit model of that name be had from the "
                "Hub. Check the name and your connection."
            )
        if Path(source).expanduser().is_dir() and str(source):
            raise MissingFileError(
                f"There is no checkpoint file at {str(source)!r}, and that folder has no "
                f"{' or '.join(folders.CONFIGS.values())}. Name a checkpoint, or a folder from `vlnkit export`."
            )
        if not Path(source).expanduser().is_file():
            raise MissingFileError(f"There is no checkpoint file at {str(source)!r}.")
        raise InputError(f"{source} {NOT_OURS}")

    @classmethod
    def find(
        cls, source: PathLike, kind: str | None = None, revision: str | None = None, trust: bool = False
    ) -> Self | None:
        """Open a model that vlnkit stored, or give None for any other file, folder or name."""
        path = folders.download(str(source), revision) if folders.is_hub_name(source) else Path(source).expanduser()
        if path is None:
            return None
        if config := folders.config_file(path):
            checkpoint = folders.read_config(config)
        elif not (path.is_file() and STAMP in (checkpoint := read_weights(source))):
            return None
        return cls(str(source), path.absolute(), checkpoint, check_stamp(checkpoint, kind, source), trust)

    @property
    def settings(self) -> dict[str, Any]:
        """The module's arguments, without the hints for Lightning's own loader."""
        settings = {name: value for name, value in self.checkpoint["hyper_parameters"].items() if name[:1] != "_"}
        self._check_arguments(settings)
        return settings

    def settings_under(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Give those settings, without the revision of any pretrained model that the ``given`` ones replace."""
        stored = self.settings
        stale = {f"{name}_revision" for name, value in given.items() if stored.get(name, value) != value}
        return {name: value for name, value in stored.items() if name not in stale}

    def class_name(self, named: str | None = None) -> str:
        """Name the module's class, which must be vlnkit's, trusted, or the one that the user ``named``."""
        return self._permitted(self.stamp.class_path, named, "--model")

    def module_class(self, base: type[T], named: str | None = None) -> type[T]:
        """Import the module's class, or the one that the user ``named`` in its place."""
        return require_class(full_name(named) if named else self.class_name(), base, self.name)

    def data_options(self, named: str | None = None) -> dict[str, Any]:
        """Give the DataModule's ``class_path`` and ``init_args``, or nothing if none was recorded or ``named``.

        A class that the user named replaces the recorded one, and gets those arguments that it takes.
        """
        recorded = self.stamp.data
        if not (named or recorded):
            return {}
        name = full_name(named) if named else self._permitted(recorded["class_path"], None, "--data")
        accepted = argument_names(require_class(name, VLNDataModule, self.name))
        arguments = {key: value for key, value in recorded.get("init_args", {}).items() if key in accepted}
        self._check_arguments(arguments)
        return {"class_path": name, "init_args": arguments}

    def data_arguments(
        self, replaced: Mapping[str, Any], named: str | None = None, task: str | None = None
    ) -> tuple[type[VLNDataModule], dict[str, Any]]:
        """Give the class and the arguments that make its DataModule.

        Args:
            replaced: Arguments that replace the recorded ones.
            named: A class in place of the recorded one.
            task: Whose DataModule to use if there is neither.
        """
        if options := self.data_options(named):
            data_class, arguments = require_class(options["class_path"], VLNDataModule, self.name), options["init_args"]
        elif task:
            data_class, arguments = datamodule_for(task)
        else:
            raise InputError(f"{self.name} does not say what its task is. Give --task: {', '.join(task_names())}.")
        if unknown := sorted(replaced.keys() - argument_names(data_class)):
            raise InputError(f"{data_class.__name__} has no option {unknown[0]}.")
        if "root" not in (arguments := arguments | dict(replaced)):
            raise InputError(f"{self.name} does not say where its data is. Give --root DIR.")
        try:
            data_class(**arguments)  # which reads nothing yet
        except TypeError as error:
            raise InputError(f"{data_class.__name__} cannot take {dict(replaced)}: {error}.") from error
        return data_class, arguments

    def _permitted(self, stored: str, named: str | None, flag: str) -> str:
        if own := own_name(stored):
            return own
        if self.trust or stored == named:
            return stored
        raise refusal(self.name, stored, f"name the class, where the command allows it, with {flag} {stored}")

    def _check_arguments(self, arguments: dict[str, Any]) -> None:
        if not self.trust and (name := next(foreign_classes(arguments), None)):
            raise refusal(self.name, name)
