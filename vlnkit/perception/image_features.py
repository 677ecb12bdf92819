"""View features and object features from pictures."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.transforms.v2.functional import resize

from vlnkit.errors import InputError
from vlnkit.files.boxes import Boxes, ViewBox, largest_first
from vlnkit.files.features.objects import Objects, ObjectStore
from vlnkit.files.features.store import check_store_output
from vlnkit.files.features.views import FeatureStore
from vlnkit.perception.backbones import load_backbone
from vlnkit.perception.detectors import Detection, Detector
from vlnkit.perception.jobs import Job, Place
from vlnkit.perception.presets import LABELLER_BATCH, BackboneChoice, LabellerChoice
from vlnkit.utils.cache import digest
from vlnkit.utils.reading import PathLike
from vlnkit.world.geometry import FOCAL_LENGTH, VIEW_HEIGHT, VIEW_WIDTH, VIEWS, wrap

CROPS_AVERAGED = 3
CROP_SIDE = 256
LEAST_CONFIDENCE = 0.3  # low, because a target that is not detected can never be chosen
MOST_DETECTIONS = 100  # at a viewpoint, as in DUET


class ViewEmbedder:
    """Gives the features of a viewpoint's views."""

    def __init__(
        self, choice: BackboneChoice, device: torch.device, batch_size: int = VIEWS, half: bool = False
    ) -> None:
        self.backbone = load_backbone(choice, device)
        self.embed, self.source = partial(self.backbone.embed, batch_size=batch_size, half=half), self.backbone.source

    def __call__(self, views: Tensor, place: Place) -> np.ndarray:
        return self.embed(views)


class ObjectEmbedder:
    """Gives the features of a viewpoint's objects: the mean over crops of up to three of its boxes.

    Args:
        finder: REVERIE's boxes, whose names are never read, or a detector.
    """

    def __init__(
        self,
        choice: BackboneChoice,
        finder: Boxes | LabellerChoice,
        device: torch.device,
        batch_size: int = VIEWS,
        half: bool = False,
    ) -> None:
        crops = ViewEmbedder(choice, device, batch_size, half)
        self.embed = crops.embed
        if isinstance(finder, Boxes):
            self.finder: Boxes | Detector = finder
            self.source = crops.source | {"boxes": "reverie"}
        else:
            self.finder = Detector(finder, device, min(batch_size, LABELLER_BATCH))
            self.source = crops.source | {"detector": self.finder.source["model"]}

    def __call__(self, views: Tensor, place: Place) -> Objects | None:
        if isinstance(self.finder, Boxes):
            outlines = self.finder.outlines(*place)
            found = {key: largest_first(boxes)[:CROPS_AVERAGED] for key, boxes in outlines.items()}
        else:
            distinct = distinct_boxes(self.finder.detect(views, LEAST_CONFIDENCE))
            found = {str(number): [box] for number, box in enumerate(distinct)}
        if not found:
            return None
        rows = self.embed(torch.stack([crop(views, box) for boxes in found.values() for box in boxes]))
        groups = np.split(rows, np.cumsum([len(boxes) for boxes in found.values()])[:-1])
        largest = [boxes[0] for boxes in found.values()]
        return Objects(
            list(found),
            np.stack([group.mean(axis=0) for group in groups]),
            np.array([box.direction for box in largest]),
            np.array([box.size for box in largest]),
        )


def crop(views: Tensor, box: ViewBox) -> Tensor:
    """Stretch a box to a square, so that a backbone's centre crop keeps most of a thin object too."""
    image = views[box.view]
    spans = []
    for start, length, full, pixels in (
        (box.y, box.height, VIEW_HEIGHT, image.shape[1]),
        (box.x, box.width, VIEW_WIDTH, image.shape[2]),
    ):
        first = min(max(round(start * pixels / full), 0), pixels - 1)
        spans.append(slice(first, max(round((start + length) * pixels / full), first + 1)))
    return resize(image[:, spans[0], spans[1]], [CROP_SIDE, CROP_SIDE])


def distinct_boxes(views: Sequence[Sequence[Detection]]) -> list[ViewBox]:
    """Give each detected object once, the surest first, though overlapping views show it several times."""
    scale = np.array([VIEW_WIDTH, VIEW_HEIGHT] * 2)
    found = [(detection, view) for view, detections in enumerate(views) for detection in detections]
    kept: list[tuple[str, ViewBox]] = []
    for detection, view in sorted(found, key=lambda pair: -pair[0].confidence):
        box = ViewBox(view, *(scale * detection.box).tolist())
        if not any(label == detection.label and _coincide(box, other) for label, other in kept):
            kept.append((detection.label, box))
        if len(kept) == MOST_DETECTIONS:
            break
    return [box for _, box in kept]


def _coincide(one: ViewBox, other: ViewBox) -> bool:
    """Say whether the centre of one box lies within the other, as seen from the viewpoint."""
    turn, tilt = np.abs(wrap(np.subtract(one.direction, other.direction)))
    reach = np.arctan(np.maximum((one.width, one.height), (other.width, other.height)) / 2 / FOCAL_LENGTH)
    return bool(turn * np.cos(one.direction[1]) <= reach[0] and tilt <= reach[1])


def write_view_features(
    job: Job, choice: BackboneChoice, out: PathLike, overwrite: bool = False, **settings: Any
) -> FeatureStore:
    """Embed every view into a store. ``settings`` are ``batch_size`` and ``half``."""
    check_store_output(out, overwrite)
    with job.completed(partial(ViewEmbedder, choice, **settings), out, np.ndarray) as (results, source):
        return FeatureStore.write(out, results, source, overwrite)


def write_object_features(
    job: Job,
    choice: BackboneChoice,
    finder: Boxes | LabellerChoice,
    out: PathLike,
    overwrite: bool = False,
    **settings: Any,
) -> ObjectStore:
    """Embed the objects in REVERIE's boxes, or those that a detector finds, into a store."""
    check_store_output(out, overwrite)
    width, height = job.images.size
    if width * VIEW_HEIGHT != height * VIEW_WIDTH:
        raise InputError(f"Objects are located in views of the shape 4:3, not {width}x{height}. Change --view-size.")
    build, boxes = (
        partial(ObjectEmbedder, choice, finder, **settings),
        digest(finder.path) if isinstance(finder, Boxes) else "",
    )
    with job.completed(build, out, Objects | None, boxes) as (results, source):
        return ObjectStore.write(out, ((key, objects) for key, objects in results if objects), source, overwrite)
