"""The annotation file that augmentation writes, and the record beside it."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from vlnkit.errors import InputError
from vlnkit.files.annotations import item_record
from vlnkit.utils.outputs import check_output, remember_output
from vlnkit.utils.reading import PathLike, Stamped, read_records
from vlnkit.utils.writing import write_text
from vlnkit.world.episode import Item

FORMAT_VERSION = 1
SUFFIXES = (".json", ".jsonl")


class Record(Stamped):
    """How a file was made. It is written beside the file, as ``<name>.record.json``.

    Attributes:
        source: The settings of path sampling, or the earlier file that was filtered.
        models: The checkpoint, its SHA-256, its inputs and its settings, for each role that a model played.
        instructions: How many there were after each step, in order.
        paths: How many the file has.
        pre_explored: The houses of its marked items.
    """

    task: str
    source: dict[str, Any]
    models: dict[str, dict[str, Any]]
    instructions: dict[str, int]
    paths: int
    pre_explored: list[str]

    def save(self, annotations: Path) -> None:
        """Write it beside its annotation file."""
        text = msgspec.json.format(msgspec.json.encode(self)).decode()
        write_text(record_path(annotations), text + "\n")
        remember_output(record_path(annotations), "augment")


def record_path(annotations: Path) -> Path:
    """Give the place of an annotation file's record."""
    return annotations.with_suffix(".record.json")


def check_outputs(out: Path, overwrite: bool, inputs: Iterable[PathLike | None]) -> None:
    """Refuse to write over an annotation file unless asked to, or ever over the record of another."""
    if out.suffix not in SUFFIXES or out.is_dir():
        raise InputError(f"Training could not read {out}. Name a file that ends in .json or .jsonl.")
    check_output(out, overwrite, inputs=inputs)
    for twin in {out.with_suffix(suffix) for suffix in SUFFIXES} - {out}:
        if twin.exists() and record_path(out).exists():
            raise InputError(f"{out} would replace {record_path(out)}, the record of {twin}. Choose another name.")
    check_output(record_path(out), overwrite, command="augment")


class _Signed(msgspec.Struct):
    made_by: dict[str, str] = {}


def read_makers(path: PathLike) -> dict[str, str]:
    """Give the models that a generated file's items name."""
    makers = {tuple(record.made_by.items()) for record in read_records(path, _Signed, "annotation file")}
    if len(makers) != 1 or () in makers:
        raise InputError(
            f"{path} is not the output of one `vlnkit augment` run: its items differ in 'made_by' or lack it."
        )
    return dict(makers.pop())


def write_annotations(out: Path, batches: Iterable[list[Item]], made_by: Mapping[str, str], tokenizer: Any) -> None:
    """Write a batch at a time: a JSON list, or JSON Lines if ``out`` ends in .jsonl."""
    opening, between, closing = (b"", b"\n", b"\n") if out.suffix == ".jsonl" else (b"[\n", b",\n", b"\n]\n")
    with out.open("wb") as file:
        for number, record in enumerate(record for batch in batches for record in _records(batch, tokenizer)):
            file.write((between if number else opening) + msgspec.json.encode(record | {"made_by": made_by}))
        file.write(closing)


def _records(items: list[Item], tokenizer: Any) -> Iterator[dict[str, Any]]:
    if tokenizer is None or not items:
        yield from map(item_record, items)
        return
    encoded = iter(tokenizer([text for item in items for text in item.references], verbose=False)["input_ids"])
    for item in items:
        record = item_record(item)
        # DUET keeps ids in the shape of the text, which may lie under a name such as "full".
        ids = [
            dict.fromkeys(text, next(encoded)) if isinstance(text, dict) else next(encoded)
            for text in record["instructions"]
        ]
        yield record | {"instr_encodings": ids}
