"""Caption mode's features: sentence embeddings that stand in for image features."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from vlnkit.files.boxes import Boxes, ViewBox, largest_first
from vlnkit.files.captions import CaptionedView, caption_files, read_captions
from vlnkit.files.features.fingerprints import fingerprint
from vlnkit.files.features.objects import Objects, ObjectStore
from vlnkit.files.features.store import Store, check_store_output
from vlnkit.files.features.views import FeatureStore
from vlnkit.perception.sentences import DEFAULT_ENCODER, embed_sentences, encoder_digest
from vlnkit.utils.reading import PathLike
from vlnkit.world.geometry import VIEWS

Kind = TypeVar("Kind", bound=Store)
LEAST_OVERLAP = 0.2  # intersection over union at which a detection is taken to show an object
MOST_DETECTIONS = 3


def write_view_features(
    captions: Path, out: PathLike, encoder: str = DEFAULT_ENCODER, overwrite: bool = False
) -> FeatureStore:
    """Embed every view's caption into a store."""
    check_store_output(out, overwrite)
    texts = {
        f"{file.stem}_{viewpoint}": [view.global_cap for view in views]
        for file in caption_files(captions)
        for viewpoint, views in read_captions(file).items()
    }
    embed = _embedder(chain.from_iterable(texts.values()), encoder)
    return _write(FeatureStore, out, texts, embed, encoder, overwrite)


def write_object_features(
    captions: Path, boxes: Boxes, out: PathLike, encoder: str = DEFAULT_ENCODER, overwrite: bool = False
) -> ObjectStore:
    """Describe each REVERIE object by its box and by the detections that overlap it. Its name is never read.

    A row is the mean embedding of the best detections' captions, weighted by overlap (zero if none overlaps),
    followed by the eight numbers of ``_geometry``.
    """
    check_store_output(out, overwrite)
    described = {
        f"{file.stem}_{viewpoint}": {name: (outline, _overlapping(outline, views)) for name, outline in found.items()}
        for file in caption_files(captions)
        for viewpoint, views in read_captions(file).items()
        if (found := boxes.outlines(file.stem, viewpoint))
    }
    embed = _embedder((text for found in described.values() for _, best in found.values() for text in best), encoder)

    def objects(found: dict[str, tuple[list[ViewBox], dict[str, float]]]) -> Objects:
        meaning = [np.array([*best.values()]) @ embed(best) / (sum(best.values()) or 1) for _, best in found.values()]
        geometry = np.array([_geometry(*pair) for pair in found.values()])
        features = np.hstack([meaning, geometry[:, 1:]]).astype(np.float16)
        return Objects(list(found), features, geometry[:, :2], geometry[:, 2:4])

    return _write(ObjectStore, out, described, objects, encoder, overwrite)


def _embedder(texts: Iterable[str], encoder: str) -> Callable[[Iterable[str]], np.ndarray]:
    """Embed each distinct text once, since most recur, and give a function that looks some of them up."""
    rows = {text: row for row, text in enumerate(dict.fromkeys(texts))}
    embeddings = embed_sentences(list(rows), encoder)
    return lambda wanted: embeddings[[rows[text] for text in wanted]]


def _write(
    kind: type[Kind],
    out: PathLike,
    inputs: dict[str, Any],
    features: Callable[[Any], Any],
    encoder: str,
    overwrite: bool,
) -> Kind:
    """Write the features of each viewpoint's inputs, as a store that is known by those inputs and the encoder."""

    def viewpoints() -> Iterator[tuple[str, Any]]:
        return ((key, features(one)) for key, one in inputs.items())

    known_encoder = encoder_digest(encoder)
    made_from = fingerprint((key, (one, known_encoder)) for key, one in inputs.items())
    aliases = {digest: made_from[house] for house, digest in fingerprint(viewpoints()).items()}
    return kind.write(out, viewpoints(), {"input": "captions", "encoder": encoder}, overwrite, aliases)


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


def _geometry(boxes: list[ViewBox], overlaps: dict[str, float]) -> list[float]:
    """Give the heading of an object's largest box, then eight numbers that do not depend on heading."""
    largest = largest_first(boxes)[0]
    log_height, log_width = np.log(np.maximum(largest.size, 1e-3))
    spread, overlap = len(boxes) / VIEWS, max(overlaps.values(), default=0)
    return [*largest.direction, *largest.size, log_height, log_width, log_height - log_width, spread, overlap]
