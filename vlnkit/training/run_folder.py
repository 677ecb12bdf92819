"""A run's folder: who may write there, what its checkpoints say of themselves, and where earlier ones go."""

import itertools
import shutil
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlnkit.errors import InputError, some
from vlnkit.training.checkpoints import STAMP, read_weights
from vlnkit.training.cluster import REQUEUE_FILES
from vlnkit.utils.progress import say
from vlnkit.utils.reading import PathLike
from vlnkit.utils.writing import locked

CHECKPOINTS = ("best.ckpt", "best-*.ckpt", "last.ckpt", "requeued-*.ckpt", REQUEUE_FILES)
LEFTOVERS = ".*.ckpt.partial*"
STATE_KEY = "KeepCheckpoints"


@dataclass(frozen=True)
class Kept:
    """What a checkpoint says of itself.

    Attributes:
        score: What made it the best, if it is that.
        criterion: How that was measured. Early checkpoints do not say.
        val_splits: Its run's option of that name.
        logs: The folders of its run's logs, relative to the run's. Early checkpoints do not say.
    """

    step: int
    score: float | None
    criterion: dict[str, Any] | None
    val_splits: list[str] | None
    logs: list[str] | None


class RunFolder:
    """The folder to which one run writes its checkpoints."""

    def __init__(self, path: PathLike) -> None:
        if "://" in str(path):
            raise InputError(f"{path} is not on this machine's disks. Give default_root_dir a local or shared folder.")
        self.path = Path(path).expanduser()

    def claim(self) -> AbstractContextManager[None]:
        """Keep other runs out, or refuse if one is live here."""
        refusal = f"Another run is writing to {self.path}. Give this one its own --trainer.default_root_dir."
        return locked(self.path / "run", refusal)

    def clear_leftovers(self) -> None:
        """Delete what a kill left of a checkpoint that was being written. The folder must be claimed."""
        for path in self.path.glob(LEFTOVERS):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def file(self, name: str) -> Path:
        """Give the path of a checkpoint such as ``best``."""
        return self.path / f"{name}.ckpt"

    def checkpoints(self) -> list[Path]:
        """List the checkpoints that a run may have left here."""
        return [path for pattern in CHECKPOINTS for path in sorted(self.path.glob(pattern))]

    def read(self, name: str) -> Kept | None:
        """Give what a checkpoint says, or None if it is absent or unreadable."""
        try:
            checkpoint = read_weights(self.file(name))
        except InputError:
            return None
        state = checkpoint.get("callbacks", {}).get(STATE_KEY, {})
        data = checkpoint.get(STAMP, {}).get("options", {}).get("data", {}).get("init_args", {})
        measured = state.get("best", {}).get(name), state.get("criterion"), data.get("val_splits")
        return Kept(checkpoint.get("global_step", 0), *measured, state.get("logs"))

    def set_aside(self, files: Sequence[Path], reason: str, live_logs: Sequence[str]) -> None:
        """Move checkpoints to a new ``previous-<n>/`` with their logs, which are copied if they are ``live_logs``."""
        logs: set[str] = set()
        for kept in filter(None, (self.read(path.stem) for path in files)):
            logs |= set(self.usual_logs()) - set(live_logs[-1:]) if kept.logs is None else set(kept.logs)
        aside = next(path for n in itertools.count(1) if not (path := self.path / f"previous-{n}").exists())
        aside.mkdir()
        for path in files:
            path.rename(aside / path.name)
        for name in logs:
            if name == self.log_name(self.path / name):  # a checkpoint's word is not trusted to stay inside
                (aside / name).parent.mkdir(parents=True, exist_ok=True)
                (shutil.copytree if name in live_logs else shutil.move)(self.path / name, aside / name)
        say(f"Moved {some(path.name for path in files)} to {aside}: {reason}.")

    def usual_logs(self) -> list[str]:
        """Name the command line's log folders, which stand in for those that an early checkpoint does not name."""
        return sorted(path.relative_to(self.path).as_posix() for path in self.path.glob("logs/version_*"))

    def log_name(self, log_folder: PathLike) -> str | None:
        """Name a logger's ``version_<n>`` folder relative to this one, if it lies inside."""
        inner, outer = Path(log_folder).resolve(), self.path.resolve()
        inside = inner.is_dir() and outer in inner.parents and inner.match("version_*")
        return inner.relative_to(outer).as_posix() if inside else None
