"""Find a speaker's settings that cannot work, and those that would do nothing."""

from typing import Any

from vlnkit.errors import InputError
from vlnkit.speaker import scratch
from vlnkit.speaker.scratch import SCRATCH


def check_ranges(settings: Any) -> None:
    """Refuse values that no speaker can have."""
    if settings.quantization not in ("nf4", None):
        raise InputError(f"quantization must be nf4 or null, not {settings.quantization!r}.")
    if settings.lora_rank == 0 and (settings.quantization or settings.base_dtype not in ("auto", "float32")):
        raise InputError("lora_rank=0 trains the whole base, which needs quantization=null and fp32 weights.")
    if min(settings.lora_rank, settings.most_objects or 0) < 0 or (
        settings.max_tokens is not None and settings.max_tokens < 1
    ):
        raise InputError("lora_rank and most_objects cannot be negative, and max_tokens must be at least 1.")
    if min(settings.scratch_width, settings.scratch_layers) < 1 or settings.scratch_width % scratch.HEAD_WIDTH:
        raise InputError(f"scratch_width must be a multiple of {scratch.HEAD_WIDTH}, and scratch_layers at least 1.")
    if settings.vocabulary_size < len(scratch.ALPHABET):
        raise InputError(f"vocabulary_size must be at least {len(scratch.ALPHABET)}, for the bytes, BOS and EOS.")
    if not all(0 <= settings[f"{part}_dropout"] < 1 for part in ("scratch", "feature", "lora")):
        raise InputError("scratch_dropout, feature_dropout and lora_dropout are shares, from 0 to below 1.")


def idle_settings(settings: Any) -> dict[str, str]:
    """Name the settings that nothing would read, each with the reason."""
    bases = {settings.generator, settings.get("discriminator", settings.generator)}
    pretrained, has_cues = bases != {SCRATCH}, settings.turns or settings.side_views or settings.goal_panorama
    needs = (
        ("scratch_width scratch_layers scratch_dropout", SCRATCH in bases, f"a network that is {SCRATCH}"),
        ("vocabulary_size merges", settings.generator == SCRATCH, f"generator={SCRATCH}"),
        ("generator_revision", settings.generator != SCRATCH, "a pretrained generator"),
        # A network from scratch does train whole and in fp32.
        ("lora_rank", pretrained or not settings.lora_rank, "a pretrained network"),
        ("base_dtype", pretrained or settings.base_dtype == "float32", "a pretrained network"),
        ("lora_alpha lora_dropout", pretrained and settings.lora_rank, "a pretrained network and lora_rank above 0"),
        ("cue_gain", has_cues, "turns, side_views or goal_panorama"),
    )
    return {name: f"without {need}" for names, met, need in needs if not met for name in names.split()}
