"""Keep a frozen text model's token states in the cache folder, so that it reads each instruction once in all runs."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vlnkit.utils.cache import cache_folder
from vlnkit.utils.writing import atomic
from vlnkit.world.episode import Instruction

VERSION = 1
LEAST_READ, MOST_READ = 128, 2048  # instructions at a time. A run starts with few, so that a short one reads little.
MOST_BYTES, MOST_FILES = 4 * 10**9, 1000  # for all models together. R2R and its mirror images take 0.7 GB in MiniLM.
INDEX = np.dtype([("key", "V16"), ("tokens", "<i8"), ("width", "<i8")])
STATE = np.dtype("<f2")
Reader = Callable[[list[Instruction]], list[np.ndarray]]


class Place(NamedTuple):
    """Where one instruction's states are."""

    file: Path
    offset: int
    tokens: int
    width: int


class FrozenStates:
    """One model's states, by the instructions' contents.

    A file holds the instructions that were read together: an index as a NumPy array, and then their states. It is
    written whole and never changed, so processes can share the folder. Where there is no room, the files that were
    used longest ago make way, but none of this run's. What does not fit then is read again at its next use.

    Args:
        model: Everything that decides the states, such as the weights' digest and the precision.
    """

    def __init__(self, model: object) -> None:
        self._prefix = _hash(VERSION, model).hex()
        self._folder = cache_folder() / "text_states"
        self._places: dict[bytes, Place] = {}
        self._listed: set[Path] = set()
        self._used: set[Path] = set()
        self._unstored: dict[bytes, np.ndarray] = {}
        self._read_so_far = 0

    def fill(self, instructions: Sequence[Instruction], later: Iterable[Instruction], read: Reader) -> None:
        """Read the instructions that have no states yet. If there are any, read some ``later`` ones with them."""
        if missing := self._missing(instructions):
            self._list_files()  # which another process may have added to
            missing = self._missing(instructions)
        if missing:
            room = min(MOST_READ, LEAST_READ + self._read_so_far) - len(missing)
            missing |= self._missing(islice(later, max(0, room)))
            fresh = dict(zip(missing, read([*missing.values()]), strict=True))
            self._read_so_far += len(fresh)
            if not self._store(fresh):
                self._unstored = dict([*self._unstored.items()][-MOST_READ:]) | fresh

    def get(self, instructions: Sequence[Instruction], read: Reader) -> list[np.ndarray]:
        """Give each instruction's states, ``[its tokens, width]``.

        What ``read`` gives for an instruction must not depend on the others that it is given.
        """
        self.fill(instructions, (), read)
        found = [self._load(_key(each)) for each in instructions]
        lost = [each for each, states in zip(instructions, found, strict=True) if states is None]
        again = iter(read(lost) if lost else ())
        return [next(again) if states is None else states for states in found]

    def _missing(self, instructions: Iterable[Instruction]) -> dict[bytes, Instruction]:
        """Give those that have no states. The others' files are marked as used."""
        keyed = {_key(each): each for each in instructions}
        for file in {self._places[key].file for key in keyed if key in self._places} - self._used:
            self._used.add(file)
            with suppress(OSError):  # a cache may be read-only
                os.utime(file)
        return {key: each for key, each in keyed.items() if key not in self._places and key not in self._unstored}

    def _load(self, key: bytes) -> np.ndarray | None:
        if key not in self._places:
            return self._unstored.get(key)
        file, offset, tokens, width = self._places[key]
        try:
            with file.open("rb", buffering=0) as content:
                content.seek(offset)
                return np.frombuffer(content.read(tokens * width * STATE.itemsize), STATE).reshape(tokens, width)
        except (OSError, ValueError):  # another process needed the room
            self._places = {key: place for key, place in self._places.items() if place.file != file}
            self._listed.discard(file)
            return None

    def _list_files(self) -> None:
        for file in set(self._folder.glob(f"{self._prefix}-*")) - self._listed:
            with suppress(OSError, ValueError, EOFError), file.open("rb") as content:  # a damaged file holds nothing
                index = np.load(content)
                sizes = index["tokens"] * index["width"] * STATE.itemsize
                if content.tell() + sizes.sum() == file.stat().st_size:
                    offsets = (content.tell() + sizes.cumsum() - sizes).tolist()
                    for (key, tokens, width), offset in zip(index.tolist(), offsets, strict=True):
                        self._places[key] = Place(file, offset, tokens, width)
                    self._listed.add(file)

    def _store(self, states: dict[bytes, np.ndarray]) -> bool:
        index = np.array([(key, *each.shape) for key, each in states.items()], INDEX)
        file = self._folder / f"{self._prefix}-{_hash(*states).hex()}"
        with suppress(OSError):  # without a cache it is only slower
            if self._make_room(sum(each.nbytes for each in states.values())):
                with atomic(file) as staged, staged.open("wb") as content:
                    np.save(content, index)
                    content.writelines(each.astype(STATE, copy=False).tobytes() for each in states.values())
                self._used.add(file)
                self._list_files()
                return True
        return False

    def _make_room(self, size: int) -> bool:
        files = {file: file.stat() for file in self._folder.glob("[!.]*")}
        spare = sorted(files.keys() - self._used, key=lambda file: -files[file].st_mtime)
        while len(files) >= MOST_FILES or size + sum(status.st_size for status in files.values()) > MOST_BYTES:
            if not spare:
                return False
            del files[spare[-1]]
            spare.pop().unlink(missing_ok=True)
        return True


def _key(instruction: Instruction) -> bytes:
    return _hash(instruction.text if (instruction.text or "").strip() else instruction.token_ids)


def _hash(*values: object) -> bytes:
    return hashlib.blake2b(ascii(values).encode(), digest_size=16).digest()
