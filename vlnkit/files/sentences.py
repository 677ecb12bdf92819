"""Files of generated instructions."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from vlnkit.errors import InputError, check_ids, some
from vlnkit.tasks.records import first_id, full_text
from vlnkit.utils.progress import say
from vlnkit.utils.reading import PathLike, decode_json, read_entries
from vlnkit.world.episode import Item, episodes_of

KIND = "file of instructions"
GENERATED = ("generated_instr", "generated_instruction", "generated", "prediction", "caption", "sentence")
ANNOTATED = ("instruction", "instructions")
OTHER_TEXT = ("instructions_l", "bboxes", "made_by")  # what annotation files hold beside their instructions
EPISODE_IDS, ITEM_IDS = ("instr_id", "instruction_id", "inst_idx"), ("id", "path_id", "image_id")


def read_sentences(path: PathLike, items: Sequence[Item], partial: bool = False) -> tuple[dict[str, str], set[str]]:
    """Read each item's first sentence, from records or from an object that maps ids to sentences.

    Returns:
        The sentences by item id, and the ids of those that are marked ``pre_explored``.
    """
    owners = {episode.instr_id: episode.item for episode in episodes_of(items)} | {item.id: item for item in items}
    found: dict[str, list[str]] = {}
    answered, marked, unknown = [], set(), []
    for number, entry in enumerate(read_entries(path, KIND, (*GENERATED, *ANNOTATED, *EPISODE_IDS, *ITEM_IDS))):
        place = f"{path}: entry {entry.key or number + 1}"
        value: Any = decode_json(entry.content, object, place, KIND)
        record = value if isinstance(value, dict) else {"sentence": value}
        ids = _ids(record, entry.key, place)
        names = [*ids, *(name.rpartition("_")[0] for name in ids[:1])]  # a further sentence has a number of its own
        if (item := next((owners[name] for name in names if name in owners), None)) is None:
            unknown.append(ids[0])
            continue
        answered.append(ids[0])
        found.setdefault(item.id, []).append(_sentence(record, item, place))
        if record.get("pre_explored"):
            marked.add(item.id)
    if answered:
        check_ids(path, answered, answered, partial, "items")
    if others := check_ids(path, [*found, *unknown], [item.id for item in items], partial, "items"):
        say(f"Left out {others:,} items of {path}, which are not in this split.")
    if len(answered) > len(found):
        say(f"{path} has {len(answered):,} sentences for {len(found):,} items. Each item's first is scored.")
    return {name: sentences[0] for name, sentences in found.items()}, marked


def _ids(record: Mapping[str, Any], key: str | None, place: str) -> list[str]:
    """List what a record calls itself, from its own name to its path's."""
    joined = f"{record['path_id']}_{record['objId']}" if record.keys() >= {"path_id", "objId"} else None
    given = [*map(record.get, EPISODE_IDS), key, record.get("id"), joined, *map(record.get, ITEM_IDS)]
    if first_id(*given) is None:
        raise InputError(f"{place} has the fields {some(record, 12)}. It needs an id: path_id, id or instr_id.")
    return [str(name) for name in given if name is not None]


def _sentence(record: Mapping[str, Any], item: Item, place: str) -> str:
    generated = [name for name in GENERATED if name in record]
    fields = generated or [name for name in ANNOTATED if record.get(name) is not None][:1]
    advice = f"Keep the sentence to score under one of {', '.join(GENERATED + ANNOTATED)}."
    if len(fields) != 1:
        raise InputError(f"{place} has the fields {some(record, 12)}. {advice}")
    match record[fields[0]]:
        case str(sentence) | [str(sentence)]:  # pycocoevalcap keeps each sentence in a list
            pass
        case [str() | list() | dict() as first, *_] if not generated:
            sentence = full_text(first)
        case _:
            raise InputError(f"{place} has no sentence to score. Give each item one string.")
    # An annotation that still has its people's words, beside other text, is a speaker's output under a new name.
    others = [name for name, value in record.items() if name not in (*ANNOTATED, *OTHER_TEXT) and _is_text(value)]
    if not generated and others and lower_words(sentence) in map(lower_words, item.references):
        raise InputError(f"{place} has the references under {fields[0]}, and other text under {some(others)}. {advice}")
    return sentence


def _is_text(value: object) -> bool:
    if isinstance(value, list | dict):
        return any(map(_is_text, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and " " in value.strip()


def lower_words(text: str) -> list[str]:
    """Split a text into lower-case words, without its punctuation."""
    return re.findall(r"\w+", text.lower())
