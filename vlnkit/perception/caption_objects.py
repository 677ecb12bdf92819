"""Caption mode's object lists: the detections' classes and the captions' nouns."""

import re
from functools import cache
from itertools import groupby
from pathlib import Path

from vlnkit.files.captions import caption_files, read_captions
from vlnkit.files.features.lists import ObjectLists, normalize_name


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# BLIP's captions are runs of noun phrases between these words, so no part-of-speech tagger is needed.
BREAKS = _words(
    """a about above across against all along an and another are around as at be been behind below beneath beside
    between built but by can close covered decorated down each filled from full has have hangs her his hung in inside
    into is it its leads lined lit located lot lots made many mounted near neatly next no of off on one onto or other
    out outside over painted parked reflected seen set several shown shows sits some stands surrounded taken that the
    their them there these this three through to together topped toward towards two under underneath up very which
    while who with without"""
)
NOUNS_IN_ING = _words("awning bedding building ceiling clothing dining flooring living painting railing ring swing")
# Places, parts of the picture and bare adjectives are the "general environment" that WPCL's prompt leaves out.
NOT_OBJECTS = _words(
    """area background bathroom bedroom black blue bottom brown building bunch camera center clean corner couple dark
    distance empty end foreground front furniture gray green ground group hall hallway home house image interior item
    kitchen large left lens middle object open pair photo pink ready red right room row shot side small space top view
    walk white yellow"""
)
SPLIT_NOUNS = re.compile("fire place|stair case|book case|book shelf|bath tub|night stand")


@cache
def caption_nouns(caption: str) -> tuple[str, ...]:
    """Give the last word of each noun phrase that names an object."""
    words = re.findall(r"[^\W\d_]+", SPLIT_NOUNS.sub(lambda match: match[0].replace(" ", ""), caption.casefold()))
    heads = (list(phrase)[-1] for is_break, phrase in groupby(words, _is_break) if not is_break)
    names = (normalize_name(head) for head in heads if len(head) > 1)
    return tuple(name for name in names if name and name not in NOT_OBJECTS)


def _is_break(word: str) -> bool:
    return word in BREAKS or (word.endswith("ing") and word not in NOUNS_IN_ING)


def caption_object_lists(captions: Path, nouns: bool = True) -> ObjectLists:
    """List each view's detected classes and, if ``nouns``, the objects that its caption names."""
    lists = {
        f"{file.stem}_{viewpoint}": [
            [*(detection.obj_class for detection in view.dense_cap), *(caption_nouns(view.global_cap) if nouns else ())]
            for view in views
        ]
        for file in caption_files(captions)
        for viewpoint, views in read_captions(file).items()
    }
    return ObjectLists(lists, {"input": "captions", "nouns": nouns})
