"""Load Hugging Face models and tokenizers, with errors that say what to do."""

from typing import Any

from vlnkit.errors import InputError


def load_pretrained(loader: Any, name: str, **options: Any) -> Any:
    """Call ``loader.from_pretrained`` for a Hub name or a folder."""
    try:
        return loader.from_pretrained(name, **options)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load {name}: {cause}\nCheck the name or folder and your connection. If the model is gated, "
            f"accept its licence at https://huggingface.co/{name} and run `hf auth login`."
        ) from error


def load_incomplete(
    loader: Any, name: str, unused: tuple[str, ...] = ("pooler.",), **options: Any
) -> tuple[Any, list[str]]:
    """Load a model, and name the weights that its files lack. Only names that start with ``unused`` may be lacking."""
    model, report = load_pretrained(loader, name, output_loading_info=True, **options)
    missing = sorted(report["missing_keys"])
    if needed := [key for key in missing if not key.startswith(unused)]:
        raise InputError(f"{name} lacks weights that a {type(model).__name__} needs, such as {needed[0]}.")
    return model, missing


def load_model(loader: Any, name: str, unused: tuple[str, ...] = ("pooler.",), **options: Any) -> Any:
    """Load a model whose every weight, but those whose names start with ``unused``, must come from its files."""
    return load_incomplete(loader, name, unused, **options)[0]


def load_nf4_model(loader: Any, name: str, device: Any, dtype: Any, **options: Any) -> Any:
    """Load a model onto a device, quantising each weight to NF4 as it is read. It computes in ``dtype``."""
    from transformers import BitsAndBytesConfig

    nf4 = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True, bnb_4bit_compute_dtype=dtype
    )
    return load_model(loader, name, dtype=dtype, quantization_config=nf4, device_map={"": device}, **options)
