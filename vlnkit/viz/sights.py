"""What the agent saw, made small enough for a page: captions and panoramas of the viewpoints that it passed."""

import io
import math
from base64 import b64encode
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from vlnkit.errors import MissingFileError, some
from vlnkit.files.captions import read_captions
from vlnkit.utils.progress import say, track
from vlnkit.world.geometry import LEVEL_VIEWS, VERTICAL_FIELD, VIEW_ANGLE
from vlnkit.world.house import House

Place = tuple[House, str]
Camera = Callable[[House, str], np.ndarray]  # gives a viewpoint's uint8 RGB views, [36, height, width, 3]

SMALL_VIEW = (256, 192)  # width and height
PICTURE_LIMIT = 50.0  # megabytes
QUALITY = 60


def captions_at(folder: Path, places: Collection[Place]) -> dict[Place, list[str]]:
    """Give the 36 captions of each place that has them."""
    files = {house: folder / f"{house.name}.json" for house, _ in places}
    found = {}
    for house, file in files.items():
        for viewpoint, views in read_captions(file).items() if file.exists() else ():
            if (house, viewpoint) in places:
                found[house, viewpoint] = [view.global_cap for view in views]
    if lacking := {house.name for house, viewpoint in places if (house, viewpoint) not in found}:
        say(f"{folder} has no captions for {len(places) - len(found):,} viewpoints, in {some(sorted(lacking))}.")
    return found


def panoramas_at(camera: Camera, places: Sequence[Place], megabytes: float) -> dict[Place, str]:
    """Give each place's panorama as a data address, in turn, for as long as they fit into ``megabytes``."""
    found, absent, room = {}, [], megabytes * 1e6
    for place in track(places, "Cutting panoramas"):
        try:
            address = _address(level_strip(camera(*place)))
        except MissingFileError as error:
            absent.append(error)
            continue
        if (room := room - len(address)) < 0:
            break
        found[place] = address
    if absent and len(absent) == len(places):
        raise absent[0]
    if absent:
        say(f"{len(absent):,} viewpoints have no picture. The first: {absent[0]}")
    if room < 0:
        left_out = len(places) - len(found) - len(absent)
        say(f"The pictures reached their limit of {megabytes:g} MB, so {left_out:,} later viewpoints have none.")
    return found


def level_strip(views: np.ndarray) -> np.ndarray:
    """Join the middle 30 degrees of the 12 level views into one turn, which begins at heading -15 degrees."""
    _, height, width, _ = views.shape
    half = round(height / 2 * math.tan(VIEW_ANGLE / 2) / math.tan(VERTICAL_FIELD / 2))
    return np.hstack([*views[LEVEL_VIEWS, :, width // 2 - half : width // 2 + half]])


def _address(pixels: np.ndarray) -> str:
    Image.fromarray(pixels).save(file := io.BytesIO(), "WEBP", quality=QUALITY, method=1)
    return f"data:image/webp;base64,{b64encode(file.getvalue()).decode()}"
