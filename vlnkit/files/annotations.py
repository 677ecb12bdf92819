"""Read and write annotation files: the official ones, DUET's ``*_enc.json``, and its jsonl."""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import starmap, zip_longest
from typing import Annotated, Any

import msgspec

from vlnkit.errors import MOST_PROBLEMS, InputError, raise_together, some
from vlnkit.files.soon import SOON_HEADING, BoxRecord, Label, box_records, read_target
from vlnkit.utils.garbage_collection import in_bulk
from vlnkit.utils.reading import PathLike, decode_json, read_records
from vlnkit.utils.writing import write_json
from vlnkit.world.episode import MOST_STEPS, Instruction, Item, Task
from vlnkit.world.target import Target

Id = str | int
MOST_CHARACTERS = 100_000  # in an instruction
_shared = cache(int)  # a token id then takes 8 bytes at each use, not 40


class _Record(msgspec.Struct):
    """The fields of every layout. Each has only some of them."""

    path: Annotated[list[Id | list[Id]], msgspec.Meta(min_length=1)]
    scan: Id | None = None
    heading: float | None = None
    id: Id | None = None
    path_id: Id | None = None
    instr_id: Id | None = None
    instructions: list[str | list[str] | dict[str, Any]] = []
    instr_encodings: list[list[int] | dict[str, list[int]]] = []
    instr_encoding: list[int] | None = None
    object_id: Id | None = msgspec.field(name="objId", default=None)
    pos_vps: list[Id] = []
    bboxes: list[BoxRecord] | None = None
    obj_pseudo_label: Label | None = None
    pre_explored: bool = False


@in_bulk()
def read_items(path: PathLike, task: Task) -> list[Item]:
    """Read an annotation file. A REVERIE target gets its name and viewpoints from the boxes, not from here."""
    kind, source = f"{task.upper()} annotation file", str(path)
    unread = read_records(path, msgspec.Raw, kind)[::-1]  # parsed and let go one by one: there may be millions
    items: list[Item] = []
    problems, pretraining = [], False
    for number in range(len(unread)):
        record = None
        try:
            record = decode_json(unread.pop(), _Record, f"{source}, at entry {number + 1},", kind)
            items += _items(record, number, task)
            pretraining = record.instr_encoding is not None
        except InputError as error:
            problems.append(f"{source}: item {_name(record, number)} {error}" if record else str(error))
            if len(problems) > MOST_PROBLEMS and not items:
                break
    raise_together(problems if items else problems[:1])  # in another kind of file, all say the same
    if not items:
        raise InputError(f"{path} holds no items.")
    if not pretraining:  # DUET does not need its pretraining lines' ids to differ
        repeated = [name for name, count in Counter(item.id for item in items).items() if count > 1]
        if repeated:
            raise InputError(f"{path} repeats the ids {some(repeated)}. Give each item its own id.")
    return items


def _name(record: _Record, number: int) -> Id:
    return next((name for name in (record.id, record.path_id, record.instr_id) if name is not None), number)


def write_items(path: PathLike, items: Iterable[Item]) -> None:
    """Write items as an annotation file of their task."""
    write_json(path, [item_record(item) for item in items])


def _items(record: _Record, number: int, task: Task) -> Iterator[Item]:
    if record.instr_encoding is not None:
        yield _pretraining_item(record, task)
        return
    found = "soon" if record.bboxes is not None else "reverie" if record.object_id is not None else task
    if found != task:
        raise InputError(f"belongs to {found.upper()}, not {task.upper()}. Check the task.")
    if task == "soon":
        yield from _soon_items(record, number)
        return
    target = None if record.object_id is None else Target(id=str(record.object_id))
    if task == "reverie" and target is None and len(record.path) > 1:
        raise InputError("has a path but no 'objId'. Check that the file is REVERIE's.")
    if task == "r2r" or (record.id is None and target is not None):
        name = _required(record.path_id, "path_id") + (f"_{target.id}" if target else "")
    else:
        name = _required(record.id, "id")
    if record.heading is None or not math.isfinite(record.heading):
        raise InputError("has no 'heading' in radians.")
    scan = _scan(record.scan)
    yield Item(task, name, scan, _path(record.path), record.heading, _instructions(record), target, record.pre_explored)


def _soon_items(record: _Record, number: int) -> Iterator[Item]:
    if record.bboxes is None:
        raise InputError("has no 'bboxes'. Check that the file is SOON's.")
    scan = _scan(record.bboxes[0].scan if record.scan is None and record.bboxes else record.scan)
    if record.path_id is not None:
        paths = {str(record.path_id): _path(record.path)}
    else:
        name = number if record.instr_id is None else record.instr_id
        paths = {f"{name}-{index}": _path(path) for index, path in enumerate(record.path)}
        if record.instructions and isinstance(record.instructions[0], str):  # the test file: one description's parts
            record.instructions = [_full([str(part) for part in record.instructions])]
    instructions, target = _instructions(record), read_target(record.bboxes)
    for path_id, path in paths.items():
        yield Item("soon", path_id, scan, path, SOON_HEADING, instructions, target, record.pre_explored)


def _pretraining_item(record: _Record, task: Task) -> Item:
    name, path, target = _required(record.instr_id, "instr_id"), _path(record.path), None
    if task == "reverie":
        if "_" not in name:
            raise InputError("needs an 'instr_id' of the form <path>_<object>_<number>.")
        target = Target(_names(record.pos_vps), id=name.split("_")[1])
    elif task == "soon":
        rows = {path[-1]: record.obj_pseudo_label.idx} if record.obj_pseudo_label else {}
        target = Target(_names(record.pos_vps), rows=rows)
    instruction = Instruction(token_ids=tuple(map(_shared, record.instr_encoding or ())))
    return Item(task, name, _scan(record.scan), path, record.heading or 0.0, (instruction,), target)


def _instructions(record: _Record) -> tuple[Instruction, ...]:
    texts = [_full(parts) for parts in record.instructions]
    lists = (ids.get("full", ()) if isinstance(ids, dict) else ids for ids in record.instr_encodings)
    encodings = [tuple(map(_shared, ids)) for ids in lists]
    if texts and encodings and len(texts) != len(encodings):
        raise InputError(f"has {len(texts)} instructions but {len(encodings)} 'instr_encodings'.")
    if texts and (longest := max(map(len, texts))) > MOST_CHARACTERS:
        raise InputError(f"has an instruction of {longest:,} characters. The limit is {MOST_CHARACTERS:,}.")
    return tuple(starmap(Instruction, zip_longest(texts, encodings)))


def _full(parts: str | list[str] | dict[str, Any]) -> str:
    """SOON gives an instruction in five parts, of which the fifth is the full text."""
    if isinstance(parts, dict):
        return str(parts.get("full") or "")
    return parts if isinstance(parts, str) else "".join(parts[:5][-1:])


def _path(steps: object) -> tuple[str, ...]:
    if not isinstance(steps, list) or not steps or list in map(type, steps):
        raise InputError("has a 'path' that is not a list of viewpoints.")
    if len(steps) > MOST_STEPS:
        raise InputError(f"has a path of {len(steps):,} viewpoints. The limit is {MOST_STEPS:,}.")
    return _names(steps)


def _names(viewpoints: list[Id]) -> tuple[str, ...]:
    return tuple(map(sys.intern, map(str, viewpoints)))


def _required(value: Id | None, field: str) -> str:
    if value is None:
        raise InputError(f"has no '{field}'.")
    return str(value)


def _scan(name: Id | None) -> str:
    return sys.intern(_required(name, "scan"))


def number_or_text(name: str | None) -> Id | None:
    """Give an id as the benchmarks' own files do: as a number, where that loses nothing."""
    return int(name) if name is not None and name.isdecimal() and str(int(name)) == name else name


def item_record(item: Item) -> dict[str, Any]:
    """Give an item as an annotation file of its task holds it."""
    record: dict[str, Any] = {"path_id": number_or_text(item.path_id), "scan": item.scan, "path": item.path}
    if item.pre_explored:
        record["pre_explored"] = True
    if item.task == "soon":
        return record | {"bboxes": box_records(item), "instructions": [{"full": text} for text in item.references]}
    if item.task == "reverie":
        record |= {"id": item.id, "objId": number_or_text(item.target.id if item.target else None)}
    return record | {"heading": item.heading, "instructions": item.references}
