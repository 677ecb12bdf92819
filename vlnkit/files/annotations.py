"""Read and write any task's annotation files, in whichever shape they come."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from vlnkit.errors import MOST_PROBLEMS, InputError, raise_together, some
from vlnkit.files.record_files import write_records
from vlnkit.tasks import ItemRecord, Task, get_task, task_names
from vlnkit.tasks.records import first_id
from vlnkit.utils.garbage_collection import in_bulk
from vlnkit.utils.reading import Entry, PathLike, decode_entry, read_entries
from vlnkit.world.episode import Item, episodes_of

EXPECTED = "scan, path, heading, path_id and instructions, or in place of the last instr_id and instruction"


@in_bulk()
def read_items(path: PathLike, task: str) -> list[Item]:
    """Read an annotation file. A REVERIE target gets its name and viewpoints from the boxes, not from here."""
    rules = get_task(task)
    entries = _entries(path, rules)
    items: list[Item] = []
    flat: dict[str, int] = {}  # where each item is whose instructions come in records of their own
    problems, pretraining = [], False
    for number, entry in enumerate(entries):
        record = None
        try:
            record = decode_entry(entries, number, rules.record_type, path, _kind(rules))
            pretraining = record.is_pretraining_line
            if entry.key is not None:
                _name_by_key(record, entry.key)
            if number == 0:
                _refuse_other_task(entry, rules)
            for item in rules.read(record, number):
                if record.is_flat and not pretraining:
                    _gather(item, items, flat)
                else:
                    items.append(item)
        except InputError as error:
            problems.append(f"{path}: {_fault(error, entry, record, number)}" if record else str(error))
            if len(problems) > MOST_PROBLEMS and not items:
                break
    raise_together(problems if items else problems[:1])  # in another kind of file, all say the same
    if not items:
        raise InputError(f"{path} holds no items.")
    if not pretraining:  # DUET does not need its pretraining lines' ids to differ
        _refuse_repeats(path, (item.id for item in items))
        _refuse_repeats(path, (episode.instr_id for episode in episodes_of(items if flat else ())))
    return items


def write_items(path: PathLike, items: Iterable[Item]) -> None:
    """Write items as an annotation file of their task."""
    write_records(path, [item_record(item) for item in items])


def item_record(item: Item) -> dict[str, Any]:
    """Give an item as an annotation file of its task holds it."""
    return get_task(item.task).record(item)


def _kind(task: Task) -> str:
    return f"{task.title} annotation file"


def _entries(path: PathLike, task: Task) -> list[Entry]:
    return read_entries(path, _kind(task), task.record_type.__struct_encode_fields__)


def _name_by_key(record: ItemRecord, key: str) -> None:
    """Take a keyed record's key for the id that it lacks: its one instruction's, or else its own."""
    own = first_id(record.id, record.path_id)
    if record.episode_id:
        return
    if (record.is_flat or len(record.instructions or ()) == 1) and own and key.startswith(f"{own}_"):
        chosen = getattr(record, "object_id", None)
        record.instr_id = None if key == f"{own}_{chosen}" else key
    elif record.is_flat:
        record.instr_id = None if key == own else key
    elif own is None:
        record.path_id = record.id = key


def _gather(item: Item, items: list[Item], places: dict[str, int]) -> None:
    """Add a record's one instruction to the item that has its id and its path."""
    if (place := places.setdefault(item.id, len(items))) == len(items):
        items.append(item)
    elif replace(items[place], instructions=item.instructions) == item:
        items[place] = replace(item, instructions=items[place].instructions + item.instructions)
    else:
        items.append(replace(item, id=item.instructions[0].id or item.id))


def _refuse_other_task(entry: Entry, task: Task) -> None:
    foreign = {name for name, value in entry.fields.items() if bytes(value) != b"null"}
    foreign -= set(task.record_type.__struct_encode_fields__)
    for other in map(get_task, task_names(installed=False)):
        if foreign.intersection(other.marks):
            raise InputError(f"belongs to {other.title}, not {task.title}. Check the task.")


def _fault(error: InputError, entry: Entry, record: ItemRecord, number: int) -> str:
    name = first_id(record.id, record.path_id, record.episode_id, number)
    found = f" Its fields are {some(entry.fields, 12)}. A record usually has {EXPECTED}."
    return f"item {name} {error}" + (found if str(error).startswith("has no") else "")


def _refuse_repeats(path: PathLike, names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{path} repeats the ids {some(repeated)}. Give each record its own id.")


def require_answers(items: Sequence[Item], split: str) -> None:
    """Refuse to score or train on a split whose goals are withheld."""
    if withheld := next((item for item in items if not item.has_answer), None):
        raise InputError(
            f"The answers of {split} are withheld (item {withheld.id} has only a start), so it cannot be scored or "
            f"trained on. Use `vlnkit predict --split {split} --out FILE` and submit that file to the leaderboard."
        )


def require_instructions(items: Sequence[Item], split: str, file: PathLike | None = None) -> None:
    """Refuse to follow or learn from an item that says nothing. ``file`` is where the items came from."""
    if not (silent := [item for item in items if not item.can_be_followed]):
        return
    advice = "Write it, or let a speaker do so."
    if file and not any(item.references or item.can_be_followed for item in items):
        found = some(_entries(file, get_task(items[0].task))[0].fields, 12)
        advice = f"The file's fields are {found}, and the text belongs under instructions or instruction."
    raise InputError(f"{split}: item {some(item.id for item in silent)} has no instruction, or an empty one. {advice}")
