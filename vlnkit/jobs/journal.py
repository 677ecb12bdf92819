"""The results of an unfinished job: a file for each piece, so that a kill loses only what was being computed."""

import hashlib
import io
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec
import numpy as np

from vlnkit.errors import InputError
from vlnkit.utils.reading import PathLike, Stamped, read_stored, read_text
from vlnkit.utils.writing import atomic, locked, write_json, write_text

FORMAT_VERSION = 1
SUFFIX = ".unfinished"
SETTINGS = "job.json"


class _Settings(Stamped):
    source: dict[str, Any]


def sole_job(out: Path) -> AbstractContextManager[None]:
    """Refuse a second job on an output for as long as a block lasts."""
    refusal = f"Another job is writing {out}. Wait for it to end, or choose another --out."
    return locked(out.expanduser().resolve(), refusal)


def name_of(*settings: object) -> str:
    """Name plain data by eight hexadecimal digits, so that a piece's key can hold all that its result depends on."""
    return hashlib.sha256(msgspec.json.encode(settings, order="sorted")).hexdigest()[:8]


class Journal:
    """The folder ``<out>.unfinished``. Several processes may write to it at once."""

    def __init__(self, out: PathLike) -> None:
        self.out = Path(out).expanduser().resolve()
        self.folder = self.out.with_name(self.out.name + SUFFIX)

    @property
    def source(self) -> dict[str, Any]:
        """What makes the results."""
        return read_stored(self.folder / SETTINGS, _Settings, "job file", FORMAT_VERSION).source

    def begin(self, source: dict[str, Any]) -> None:
        """Record what makes the results, unless there are some already that something else made."""
        if not any(self.folder.glob("*.result")):
            write_json(self.folder / SETTINGS, _Settings(FORMAT_VERSION, source))
            return
        before, now = self.source, msgspec.json.decode(msgspec.json.encode(source))
        if changed := [name for name in before | now if before.get(name) != now.get(name)]:
            raise InputError(
                f"{self.folder} was begun with {changed[0]} {before.get(changed[0])}, not {now.get(changed[0])}. "
                "Resume with the same settings, or delete that folder to start again."
            )

    def __contains__(self, key: str) -> bool:
        return self._file(key).exists()

    def write(self, key: str, result: object) -> None:
        """Keep the result of one piece, such as a viewpoint."""
        with atomic(self._file(key)) as staged:
            staged.write_bytes(msgspec.msgpack.encode(result, enc_hook=_pack_array))

    def results(self, keys: Iterable[str], schema: Any) -> Iterator[Any]:
        """Read results of the type ``schema`` back, one at a time."""
        for key in keys:
            try:
                result = msgspec.msgpack.decode(self._file(key).read_bytes(), type=schema, dec_hook=_unpack_array)
            except msgspec.DecodeError:
                raise InputError(f"{self._file(key)} is damaged. Delete it, and run the same command again.") from None
            yield result

    def write_fault(self, key: str, message: str) -> None:
        """Keep the reason for which something could not be done."""
        write_text(self._file(key, ".fault"), message)

    def take_faults(self) -> list[str]:
        """Give the distinct reasons, and forget them."""
        files = sorted(self.folder.glob("*.fault"))
        messages = list(dict.fromkeys(map(read_text, files)))
        for file in files:
            file.unlink()
        return messages

    def discard(self) -> None:
        """Delete the journal."""
        shutil.rmtree(self.folder)

    def _file(self, key: str, suffix: str = ".result") -> Path:
        return self.folder / (quote(key, safe="") + suffix)


def _pack_array(array: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()


def _unpack_array(kind: type, packed: bytes) -> np.ndarray:
    return np.load(io.BytesIO(packed), allow_pickle=False)
