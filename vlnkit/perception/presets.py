"""The models that the papers use, under short names. Any other Hub name or folder works in their place."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Output = Literal["pooled", "projected", "logits"]  # "logits" is the pooled features and then the class logits

LABELLER_BATCH = 12  # a third of a panorama
MAX_TOKENS = 96


@dataclass(frozen=True)
class BackboneChoice:
    """An image model, and which of its outputs are the features."""

    name: str
    output: Output = "pooled"


@dataclass(frozen=True)
class LabellerChoice:
    """An image-text model, a detector or a segmenter.

    Attributes:
        name: Its Hub name or folder.
        template: What an image-text model reads, with ``{prompt}`` for the request. By default its chat template.
        image_options: Settings for its image processor.
    """

    name: str
    template: str | None = None
    image_options: Mapping[str, Any] = field(default_factory=dict)


BACKBONES = {
    "clip": BackboneChoice("openai/clip-vit-base-patch16", "projected"),
    "clip-pooled": BackboneChoice("openai/clip-vit-base-patch16"),
    "resnet-152": BackboneChoice("resnet152.tv_in1k"),
    # timm's default weights for this name have changed since DUET's features were made.
    "vit": BackboneChoice("vit_base_patch16_224.orig_in21k_ft_in1k", "logits"),
}
LABELLERS = {
    "llava-1.5": LabellerChoice("llava-hf/llava-1.5-7b-hf", "USER: <image>\n{prompt} ASSISTANT:"),
    "llava-1.6": LabellerChoice("llava-hf/llava-v1.6-mistral-7b-hf", "[INST] <image>\n{prompt} [/INST]"),
    "blip-2": LabellerChoice("Salesforce/blip2-opt-2.7b"),
    "idefics": LabellerChoice("HuggingFaceM4/idefics-9b-instruct"),
    "smolvlm": LabellerChoice("HuggingFaceTB/SmolVLM-256M-Instruct", image_options={"do_image_splitting": False}),
    "mask2former": LabellerChoice("facebook/mask2former-swin-large-ade-semantic"),
    "detr": LabellerChoice("facebook/detr-resnet-50"),
}


def portable_name(name: str) -> str:
    """Give a Hub name as it is, and of a folder only the last part, which is the same on every machine."""
    return Path(name).resolve().name if Path(name).is_dir() else name
