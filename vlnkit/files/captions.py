"""LangNav's BLIP captions and DETR detections: one ``<scan>.json`` for each house."""

from pathlib import Path
from typing import Annotated

import msgspec

from vlnkit.errors import InputError, download_advice
from vlnkit.utils.reading import read_json
from vlnkit.world.geometry import VIEWS


class Detection(msgspec.Struct, gc=False):
    obj_class: str
    coordinates: Annotated[str, msgspec.Meta(pattern=r"^\s*(-?\d+(\.\d*)?(\s+|$)){4}$")]
    confidence: float
    caption: str = ""

    @property
    def corners(self) -> list[float]:
        """``x1, y1, x2, y2`` in the 640x480 view."""
        return [float(number) for number in self.coordinates.split()]


class CaptionedView(msgspec.Struct, gc=False):
    global_cap: str
    dense_cap: list[Detection] = []


def caption_files(folder: Path) -> list[Path]:
    """List the houses' files."""
    files = sorted(folder.glob("[!.]*.json"))
    if not files:
        raise InputError(
            f"{folder} holds no <scan>.json caption files. {download_advice('captions')} If it holds pictures, "
            "give `vlnkit features` a --backbone, or `vlnkit objects` a --model."
        )
    return files


def read_captions(path: Path) -> dict[str, list[CaptionedView]]:
    """Read a house's 36 captioned views for each viewpoint."""
    captions = {}
    for viewpoint, views in read_json(path, dict[str, dict[int, CaptionedView]], "caption file").items():
        if views.keys() != set(range(VIEWS)):
            raise InputError(f"{path}: viewpoint {viewpoint} needs a caption for each of the views 0 to {VIEWS - 1}.")
        captions[viewpoint] = [views[index] for index in range(VIEWS)]
    return captions
