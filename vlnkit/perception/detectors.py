"""Models with a fixed set of classes: detectors such as DETR, and segmenters such as Mask2Former."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vlnkit.perception.answers import Answer
from vlnkit.perception.presets import LABELLER_BATCH, LabellerChoice, portable_name
from vlnkit.utils.hugging_face import load_model, load_pretrained

LEAST_CONFIDENCE = 0.05  # of the detections that raw answers keep
UNUSED_WEIGHTS = ("model.pixel_level_module.encoder.swin.layernorm.",)  # Mask2Former reads the stages before it
UNUSED_CLASS = "N/A"  # COCO's ids have gaps


class Detection(NamedTuple):
    """An object in a view. ``box`` is ``x, y, w, h`` as shares of the view's width and height."""

    label: str
    confidence: float
    box: tuple[float, float, float, float]


class _FixedClasses:
    kind: str

    def __init__(self, loader: Any, choice: LabellerChoice, device: torch.device, batch_size: int) -> None:
        from transformers import AutoImageProcessor

        self.processor = load_pretrained(AutoImageProcessor, choice.name, **choice.image_options)
        self.model = load_model(loader, choice.name, unused=UNUSED_WEIGHTS, dtype=torch.float32).to(device)
        self.labels, self.batch_size = self.model.config.id2label, batch_size
        self.source = {"input": "images", "model": portable_name(choice.name), "kind": self.kind}

    def _outputs(self, images: Tensor) -> Iterator[Any]:
        for batch in images.split(self.batch_size):
            inputs = self.processor(batch, return_tensors="pt", input_data_format="channels_first")
            yield self.model(**inputs.to(images.device))


class Detector(_FixedClasses):
    """Any object detector of transformers."""

    kind = "detector"

    def __init__(self, choice: LabellerChoice, device: torch.device, batch_size: int = LABELLER_BATCH) -> None:
        from transformers import AutoModelForObjectDetection

        super().__init__(AutoModelForObjectDetection, choice, device, batch_size)

    @torch.inference_mode()
    def detect(self, images: Tensor, least_confidence: float) -> list[list[Detection]]:
        """Give the detections in each of the uint8 images ``[n, 3, height, width]``."""
        views = []
        for outputs in self._outputs(images):
            for found in self.processor.post_process_object_detection(outputs, threshold=least_confidence):
                start, end = found["boxes"].clamp(0, 1).chunk(2, dim=1)
                boxes = torch.cat([start, end - start], dim=1).tolist()
                rows = zip(found["labels"].tolist(), found["scores"].tolist(), boxes, strict=True)
                detections = (Detection(self.labels[label], score, tuple(box)) for label, score, box in rows)
                views.append([detection for detection in detections if detection.label != UNUSED_CLASS])
        return views

    def __call__(self, images: Tensor, place: object = None) -> list[Answer]:
        """Give each image's classes with their best confidence, the surest first."""
        answers = []
        for detections in self.detect(images, LEAST_CONFIDENCE):
            scores: dict[str, float] = {}
            for label, confidence, _ in sorted(detections, key=lambda detection: -detection.confidence):
                scores.setdefault(label, round(confidence, 4))
            answers.append(Answer(scores=scores))
        return answers


class Segmenter(_FixedClasses):
    """Mask2Former, or another universal segmenter, used for semantic segmentation."""

    kind = "segmenter"

    def __init__(self, choice: LabellerChoice, device: torch.device, batch_size: int = LABELLER_BATCH) -> None:
        from transformers import AutoModelForUniversalSegmentation

        super().__init__(AutoModelForUniversalSegmentation, choice, device, batch_size)

    @torch.inference_mode()
    def __call__(self, images: Tensor, place: object = None) -> list[Answer]:
        """Give each image's classes with their shares of its pixels, the largest first."""
        answers = []
        for outputs in self._outputs(images):
            for classes in self.processor.post_process_semantic_segmentation(outputs):
                shares, labels = (classes.flatten().bincount() / classes.numel()).sort(descending=True, stable=True)
                ranked = zip(labels.tolist(), shares.tolist(), strict=True)
                answers.append(Answer(scores={self.labels[label]: round(share, 6) for label, share in ranked if share}))
        return answers
