"""The captions of a house's panoramas, from LangNav's files or from NavGPT's."""

import math
import re
from pathlib import Path

from vlnkit.errors import InputError
from vlnkit.files.captions import CaptionedView
from vlnkit.utils.reading import read_json
from vlnkit.world.geometry import COLUMNS, ROWS, VIEW_ANGLE, VIEWS

Captions = tuple[tuple[str, ...], ...]  # down, level and up; each clockwise from heading 0, in equal steps

NAVGPT_HEADINGS = 8
NAVGPT_CAPTION = re.compile(r"\s*down:(.*)\nmiddle:(.*)\ntop:(.*)\s*")


def read_panoramas(path: Path) -> dict[str, Captions]:
    """Read a ``<scan>.json``. LangNav's has 36 views for each viewpoint, and NavGPT's a text for each of 8 headings."""
    panoramas = read_json(path, dict[str, dict[int, CaptionedView] | list[str]], "caption file")
    return {name: _rows(found, f"{path}: viewpoint {name}") for name, found in panoramas.items()}


def caption_towards(captions: Captions, heading: float, elevation: float) -> str:
    """Give the caption whose view is nearest to a direction."""
    row = captions[1 + (elevation > VIEW_ANGLE / 2) - (elevation < -VIEW_ANGLE / 2)]
    return row[math.floor(heading / math.tau * len(row) + 0.5) % len(row)]


def _rows(panorama: dict[int, CaptionedView] | list[str], owner: str) -> Captions:
    if isinstance(panorama, dict):
        if panorama.keys() != set(range(VIEWS)):
            raise InputError(f"{owner} needs a caption for each of the views 0 to {VIEWS - 1}.")
        texts = [panorama[view].global_cap for view in range(VIEWS)]
        return tuple(tuple(texts[row * COLUMNS : (row + 1) * COLUMNS]) for row in range(ROWS))
    columns = [found.groups() for text in panorama if (found := NAVGPT_CAPTION.fullmatch(text))]
    if not len(columns) == len(panorama) == NAVGPT_HEADINGS:
        raise InputError(f"{owner} needs {NAVGPT_HEADINGS} texts, each with the lines 'down:', 'middle:' and 'top:'.")
    return tuple(tuple(text.strip() for text in row) for row in zip(*columns, strict=True))
