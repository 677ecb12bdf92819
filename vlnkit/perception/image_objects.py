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


def load_labeller(
    choice: LabellerChoice,
    device: torch.device,
    batch_size: int = LABELLER_BATCH,
    four_bit: bool = False,
    **decoding: Any,
) -> Detector | Segmenter | ImageTextModel:
    """Load whichever kind of model the choice's configuration describes."""
    import transformers

    config = type(load_pretrained(transformers.AutoConfig, choice.name))
    if config in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return ImageTextModel(choice, device, batch_size, four_bit, **decoding)
    if four_bit or choice.template:
        raise InputError(f"{choice.name} is not an image-text model, so --4bit and --template do not apply.")
    if config in transformers.MODEL_FOR_OBJECT_DETECTION_MAPPING:
        return Detector(choice, device, batch_size)
    if config in transformers.MODEL_FOR_UNIVERSAL_SEGMENTATION_MAPPING:
        return Segmenter(choice, device, batch_size)
    raise InputError(f"{choice.name} is neither an image-text model, an object detector nor a universal segmenter.")


def write_raw_answers(job: Job, choice: LabellerChoice, out: PathLike, **settings: Any) -> None:
    """Show every view to a model, and write what it says. ``settings`` are those of ``load_labeller``."""
    with job.completed(partial(load_labeller, choice, **settings), out) as journal:
        write_answers(out, journal.results(job.places, list[Answer]), journal.source)
