"""Object lists from pictures."""

from functools import partial
from typing import Any

import torch

from vlnkit.errors import InputError
from vlnkit.perception.answers import Answer, write_answers
from vlnkit.perception.detectors import Detector, Segmenter
from vlnkit.perception.image_text import ImageTextModel
from vlnkit.perception.jobs import Job
from vlnkit.perception.presets import LABELLER_BATCH, LabellerChoice
from vlnkit.utils.hugging_face import load_pretrained
from vlnkit.utils.reading import PathLike


def labeller_class(choice: LabellerChoice) -> type[Detector | Segmenter | ImageTextModel]:
    """Give the kind of model that the choice's configuration describes."""
    import transformers

    config = type(load_pretrained(transformers.AutoConfig, choice.name))
    if config in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return ImageTextModel
    if config in transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING:
        return Detector
    if config in transformers.MODEL_FOR_UNIVERSAL_SEGMENTATION_MAPPING:
        return Segmenter
    raise InputError(f"{choice.name} is neither an image-text model, an object detector nor a universal segmenter.")


def load_labeller(
    choice: LabellerChoice, device: torch.device, batch_size: int = LABELLER_BATCH, **writing: Any
) -> Detector | Segmenter | ImageTextModel:
    """Load a model. ``writing`` may hold an image-text model's ``four_bit`` and ``max_tokens``."""
    kind = labeller_class(choice)
    if kind is not ImageTextModel and (writing or choice.template):
        raise InputError(
            f"{choice.name} is not an image-text model, so --4bit, --template and --max-tokens do not apply."
        )
    return kind(choice, device, batch_size, **writing)


def write_raw_answers(job: Job, choice: LabellerChoice, out: PathLike, **settings: Any) -> None:
    """Show every view to a model, and write what it says. ``settings`` are those of ``load_labeller``."""
    with job.completed(partial(load_labeller, choice, **settings), out, list[Answer]) as (results, source):
        write_answers(out, results, source)
