"""The names of the objects in each view: WPCL's weak labels, and part of the speaker's prompt."""

import hashlib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import inflection
import msgspec
import numpy as np

from vlnkit.errors import InputError, some
from vlnkit.files.features.fingerprints import Fingerprint, fingerprint
from vlnkit.utils.garbage_collection import in_bulk
from vlnkit.utils.outputs import check_output
from vlnkit.utils.reading import PathLike, Stamped, read_stored
from vlnkit.utils.writing import write_text
from vlnkit.world.geometry import VIEWS
from vlnkit.world.house import House

Views = Sequence[Iterable[str]]

FORMAT_VERSION = 1
ARTICLES = {"a", "an", "the", "some"}
SURFACES = {"wall", "floor", "flooring", "ceiling", "roof", "rooftop"}
# Household words that the general rules get wrong.
SINGULARS = {"vases": "vase", "bases": "base", "leaves": "leaf", "canvases": "canvas", "cacti": "cactus"}
NOT_PLURAL = ("ss", "us", "is", "canvas", "lens", "gas", "christmas", "clothes", "scissors")


class _File(Stamped):
    lists: dict[str, list[list[str]]]
    source: dict[str, Any] = msgspec.field(default_factory=dict)


@cache
def normalize_name(name: str) -> str | None:
    """Give a name in lower case, singular and without articles. None for walls, floors and ceilings."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    words = [word for word in re.findall(r"[^\W_]+(?:['-][^\W_]+)*", folded) if word not in ARTICLES]
    if not words:
        return None
    noun = words[-1]
    if noun in SINGULARS:
        noun = SINGULARS[noun]
    elif noun.endswith("s") and not noun.endswith(NOT_PLURAL):
        noun = inflection.singularize(noun)
    return None if not noun or noun in SURFACES else " ".join([*words[:-1], noun])


class ObjectLists:
    """36 lists of normalised names for each ``<scan>_<viewpoint>``.

    Args:
        lists: The names as a model or a person wrote them: a mapping, or a stream of its pairs.
        source: What made them.
    """

    def __init__(
        self, lists: Mapping[str, Views] | Iterable[tuple[str, Views]], source: dict[str, Any] | None = None
    ) -> None:
        self.source = source or {}
        numbers: dict[str, int] = {}
        self._tables: dict[str, np.ndarray] = {}
        for key, views in lists.items() if isinstance(lists, Mapping) else lists:
            if len(views) != VIEWS:
                raise InputError(f"{key} has {len(views)} object lists. It needs one for each of the {VIEWS} views.")
            named = [dict.fromkeys(filter(None, map(normalize_name, names))) for names in views]
            rows = [[numbers.setdefault(name, len(numbers)) for name in names] for names in named]
            width = max(map(len, rows))
            self._tables[key] = np.array([row + [-1] * (width - len(row)) for row in rows], dtype=np.int32)
        if not self._tables:
            raise InputError("There are no object lists for any viewpoint.")
        self.vocabulary = list(numbers)

    @classmethod
    @in_bulk()
    def from_file(cls, path: PathLike) -> Self:
        """Read the lists from JSON."""
        file = read_stored(path, _File, "object list file", FORMAT_VERSION)
        try:
            return cls(file.lists, file.source)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the lists as JSON. A file that holds anything else is replaced only with ``overwrite``."""
        lists = {key: [self._names(row) for row in table.tolist()] for key, table in self._tables.items()}
        text = msgspec.json.encode(_File(FORMAT_VERSION, lists, self.source)).decode() + "\n"
        if not (Path(path).is_file() and Path(path).read_bytes() == text.encode()):
            check_output(path, overwrite)
            write_text(path, text)

    @cached_property
    def fingerprint(self) -> Fingerprint:
        """A digest of each house's lists."""
        # A name's index depends on the other houses, and its hash does not. Padding gets the last entry.
        hashes = np.array([hashlib.sha256(name.encode()).digest() for name in [*self.vocabulary, ""]], "S8")
        return fingerprint((key, hashes[table]) for key, table in self._tables.items())

    def __contains__(self, key: object) -> bool:
        return key in self._tables

    def names(self, scan: str, viewpoint: str, view: int) -> list[str]:
        """Give the names in one view."""
        return self._names(self.table(scan, viewpoint)[view].tolist())

    def table(self, scan: str, viewpoint: str) -> np.ndarray:
        """Give a viewpoint's names as indices into ``vocabulary``, ``[36, longest list]``, padded with -1."""
        return self._tables[f"{scan}_{viewpoint}"]

    def counts(self) -> Counter[str]:
        """Count the views that list each name."""
        numbers = np.concatenate([table[table >= 0] for table in self._tables.values()])
        return Counter(dict(zip(self.vocabulary, np.bincount(numbers).tolist(), strict=True)))

    @property
    def views(self) -> int:
        """The number of lists."""
        return len(self._tables) * VIEWS

    def empty_share(self) -> float:
        """Give the share of views that list nothing."""
        return sum(int((table < 0).all(axis=1).sum()) for table in self._tables.values()) / self.views

    def positive_share(self, min_shared: int = 1) -> float:
        """Give the share of pairs of views in one panorama that have ``min_shared`` names in common."""
        positives = 0
        for table in self._tables.values():
            listed = (table[:, :, None] == np.unique(table[table >= 0])).any(axis=1).astype(np.float32)
            positives += int(np.triu(listed @ listed.T >= min_shared, k=1).sum())
        return positives / (len(self._tables) * math.comb(VIEWS, 2))

    def require(self, house: House) -> None:
        """Refuse a house in which an agent could reach a viewpoint that has no lists."""
        if missing := house.missing_from(self):
            raise InputError(
                f"The object lists do not cover house {house.name} at {some(missing)}. "
                "Make lists for every house in use with `vlnkit objects`."
            )

    def _names(self, row: list[int]) -> list[str]:
        return [self.vocabulary[number] for number in row if number >= 0]
