"""What a model said about each view, kept as it was said, and how that becomes a list of names."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from vlnkit.errors import InputError, check_format
from vlnkit.files.features.lists import ObjectLists, normalize_name
from vlnkit.perception.parsing import parse_answer
from vlnkit.utils.reading import PathLike, Stamped, decode_json
from vlnkit.utils.writing import atomic

FORMAT_VERSION = 1
KIND = "file of raw answers"
THRESHOLDS = {"detector": 0.7, "segmenter": 0.005}  # a confidence, and a share of the pixels


class Answer(msgspec.Struct, omit_defaults=True):
    """A model's output for one view.

    Attributes:
        text: What an image-text model wrote.
        cut_off: Whether it ran into the limit on tokens.
        scores: A detector's confidence in each class, or a segmenter's share of the pixels.
    """

    text: str = ""
    cut_off: bool = False
    scores: dict[str, float] = {}

    def names(self, threshold: float) -> list[str]:
        """Give the objects. Of a class with synonyms, such as ADE20K's "door, double door", the first counts."""
        classes = [label.partition(",")[0] for label, score in self.scores.items() if score >= threshold]
        return parse_answer(self.text, self.cut_off) + classes


class _Header(Stamped):
    source: dict[str, Any]


class _Line(msgspec.Struct):
    key: str
    answers: list[Answer]


def answers_path(lists: PathLike) -> Path:
    """Give the place of the raw answers that go with an object list file."""
    return Path(lists).parent / f"{Path(lists).stem}.answers.jsonl"


def write_answers(path: PathLike, viewpoints: Iterable[tuple[str, list[Answer]]], source: dict[str, Any]) -> None:
    """Write a header line, and then a line of 36 answers for each ``<scan>_<viewpoint>``."""
    with atomic(path) as staged, staged.open("wb") as file:
        for line in chain([_Header(FORMAT_VERSION, source)], (_Line(*viewpoint) for viewpoint in viewpoints)):
            file.write(msgspec.json.encode(line) + b"\n")


def parse_answers(path: Path, threshold: float | None = None, dropped: Collection[str] = ()) -> ObjectLists:
    """Make object lists from a file of raw answers.

    Args:
        path: The file.
        threshold: The least score at which a detector's or a segmenter's class counts.
        dropped: Names to leave out.
    """
    unwanted = set(map(normalize_name, dropped))
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first = file.readline()
        check_format(path, decode_json(first, Stamped, path, KIND).format_version, FORMAT_VERSION)
        source = decode_json(first, _Header, path, KIND).source
        if threshold is not None and source.get("kind") == "image-text":
            raise InputError(
                f"{path} holds an image-text model's answers, which have no scores. Leave out --threshold."
            )
        least = THRESHOLDS.get(source.get("kind", ""), 0.0) if threshold is None else threshold

        def lists() -> Iterator[tuple[str, list[list[str]]]]:
            for number, text in enumerate(file, start=2):
                if text.strip():
                    line = decode_json(text, _Line, f"line {number}", KIND)
                    views = (answer.names(least) for answer in line.answers)
                    yield line.key, [[name for name in view if normalize_name(name) not in unwanted] for view in views]

        try:
            return ObjectLists(lists(), source | {"threshold": least, "dropped": sorted(dropped)})
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
