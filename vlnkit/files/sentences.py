"""Files of generated instructions."""

import json
from collections.abc import Sequence

from vlnkit.errors import InputError
from vlnkit.files.annotations import read_items
from vlnkit.files.predictions import check_ids
from vlnkit.utils.reading import PathLike, read_text
from vlnkit.world.episode import Item


def read_sentences(path: PathLike, items: Sequence[Item], partial: bool = False) -> dict[str, str]:
    """Read a sentence for each item: from an annotation file (its first), or a JSON object from id to sentence."""
    pairs = _id_sentence_pairs(path)
    if pairs is None:
        written = read_items(path, items[0].task)
        if silent := next((item for item in written if not item.references), None):
            raise InputError(f"{path}: item {silent.id} has no instruction to score.")
        pairs = [(item.id, item.references[0]) for item in written]
    sentences = {name: _sentence(value, f"{path}: the value for {name}") for name, value in pairs}
    check_ids(path, [name for name, _ in pairs], [item.id for item in items], partial, "items")
    return sentences


def _sentence(value: object, owner: str) -> str:
    match value:
        case str(sentence) | [str(sentence)]:  # pycocoevalcap keeps each sentence in a list
            return sentence
    raise InputError(f"{owner} is not a sentence. Map each item id to one string.")


def _id_sentence_pairs(path: PathLike) -> list[tuple[str, object]] | None:
    """Give an object's pairs, repeats included. None if this is a list of items, or JSON Lines of them."""
    text = read_text(path)
    if not text.lstrip().startswith("{"):
        return None
    try:
        pairs = json.loads(text, object_pairs_hook=list)
    except (ValueError, RecursionError) as error:
        if "Extra data" in str(error):
            return None
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    return None if "path" in dict(pairs) else pairs
