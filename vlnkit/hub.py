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


def load_model(loader: Any, name: str, unused: tuple[str, ...] = ("pooler.",), **options: Any) -> Any:
    """Load a model whose every weight, but those whose names start with ``unused``, must come from its files."""
    model, report = load_pretrained(loader, name, output_loading_info=True, **options)
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith(unused)):
        raise InputError(f"{name} lacks weights that a {type(model).__name__} needs, such as {missing[0]}.")
    return model
