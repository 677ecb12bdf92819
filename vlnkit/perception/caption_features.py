"""Caption mode's features: sentence embeddings that stand in for image features."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from vlnkit.files.boxes import Boxes, ViewBox, largest_first
from vlnkit.files.captions import CaptionedView, caption_files, read_captions
from vlnkit.files.features.objects import Objects, ObjectStore
from vlnkit.files.features.views import FeatureStore
from vlnkit.perception.sentences import DEFAULT_ENCODER, embed_sentences
from vlnkit.utils.outputs import check_output
from vlnkit.utils.reading import PathLike
from vlnkit.world.geometry import VIEWS

LEAST_OVERLAP = 0.2  # intersection over union at which a detection is taken to show an object
MOST_DETECTIONS = 3


def write_view_features(captions: Path, out: PathLike, encoder: str = DEFAULT_ENCODER) -> FeatureStore:
    """Embed every view's caption into a store."""
    check_output(out)
    rows: dict[str, int] = {}  # most captions recur, and are embedded once
    panoramas = {
        f"{file.stem}_{viewpoint}": [rows.setdefault(view.global_cap, len(rows)) for view in views]
        for file in caption_files(captions)
        for viewpoint, views in read_captions(file).items()
    }
    embeddings = embed_sentences(list(rows), encoder)
    source = {"input": "captions", "encoder": encoder}
    return FeatureStore.write(out, ((key, embeddings[views]) for key, views in panoramas.items()), source)


def write_object_features(captions: Path, boxes: Boxes, out: PathLike, encoder: str = DEFAULT_ENCODER) -> ObjectStore:
    """Describe each REVERIE object by its box and by the detections that overlap it. Its name is never read.

    A row is the mean embedding of the best detections' captions, weighted by overlap (zero if none overlaps),
    followed by the eight numbers of ``_geometry``.
    """
    check_output(out)
    rows: dict[str, int] = {}
    described = {}
    for file in caption_files(captions):
        for viewpoint, views in read_captions(file).items():
            if sightings := boxes.outlines(file.stem, viewpoint):
                matches = [_overlapping(sighting, views) for sighting in sightings.values()]
                weights = [{rows.setdefault(text, len(rows)): iou for text, iou in best.items()} for best in matches]
                described[f"{file.stem}_{viewpoint}"] = (sightings, weights)
    embeddings = embed_sentences(list(rows), encoder)

    def objects() -> Iterator[tuple[str, Objects]]:
        for key, (sightings, weights) in described.items():
            meaning = [np.array([*best.values()]) @ embeddings[[*best]] / (sum(best.values()) or 1) for best in weights]
            geometry = np.array([_geometry(*pair) for pair in zip(sightings.values(), weights, strict=True)])
            features = np.hstack([meaning, geometry[:, 1:]]).astype(np.float16)
            yield key, Objects(list(sightings), features, geometry[:, :2], geometry[:, 2:4])

    return ObjectStore.write(out, objects(), {"input": "captions", "encoder": encoder})


def _overlapping(boxes: list[ViewBox], views: list[CaptionedView]) -> dict[str, float]:
    """Give the texts of the detections that best overlap an object in any view, with their overlap."""
    overlaps: dict[str, float] = {}
    for view, x, y, width, height in boxes:
        for detection in views[view].dense_cap:
            left, top, right, bottom = detection.corners
            shared = max(0, min(right, x + width) - max(left, x)) * max(0, min(bottom, y + height) - max(top, y))
            overlap = shared / max(1, width * height + (right - left) * (bottom - top) - shared)
            text = f"{detection.obj_class}: {detection.caption}"
            if overlap >= max(LEAST_OVERLAP, overlaps.get(text, 0)):
                overlaps[text] = overlap
    return dict(sorted(overlaps.items(), key=lambda pair: -pair[1])[:MOST_DETECTIONS])


def _geometry(boxes: list[ViewBox], overlaps: dict[int, float]) -> list[float]:
    """Give the heading of an object's largest box, then eight numbers that do not depend on heading."""
    largest = largest_first(boxes)[0]
    log_height, log_width = np.log(np.maximum(largest.size, 1e-3))
    spread, overlap = len(boxes) / VIEWS, max(overlaps.values(), default=0)
    return [*largest.direction, *largest.size, log_height, log_width, log_height - log_width, spread, overlap]
