"""Load Hugging Face models and tokenizers, with errors that give the true cause, and know them by their contents."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from vlnkit.errors import InputError, MissingFileError

HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
SIGNS_READ = 100_000  # of each tensor


def load_pretrained(loader: Any, name: str, setting: str | None = None, **options: Any) -> Any:
    """Call ``loader.from_pretrained`` for a Hub name or a folder. ``setting`` is the model's argument that named it."""
    from safetensors import SafetensorError

    place = Path(name).expanduser()
    if not place.is_dir() and not HUB_NAME.fullmatch(name):
        where = f" with --model.{setting} FOLDER, or in Python with {setting}=" if setting else ""
        raise MissingFileError(f"There is no folder {name}. If it has moved, give its new place{where}.")
    # For a repository of .bin files, transformers would download a converted copy too, in the background.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    try:
        return loader.from_pretrained(str(place) if place.is_dir() else name, trust_remote_code=False, **options)
    except (OSError, ValueError, ImportError, KeyError, SafetensorError) as error:
        raise InputError(f"Cannot load {name}: {true_cause(error, name)}") from error


def true_cause(error: BaseException, name: str) -> str:
    """Say why a model could not be loaded or downloaded."""
    from huggingface_hub.errors import GatedRepoError

    chain = [error]
    while earlier := chain[-1].__cause__ or chain[-1].__context__:
        chain.append(earlier)
    if any(isinstance(each, GatedRepoError) for each in chain):
        return f"It is gated. Accept its licence at https://huggingface.co/{name} and run `hf auth login`."
    if "tiktoken" in str(error):  # what transformers tries last, once SentencePiece has failed
        return (
            "Its tokenizer.model cannot be read as a SentencePiece file. Check that the file is whole and not a Git "
            "LFS pointer, and that the packages sentencepiece and protobuf are installed."
        )
    if "trust_remote_code" in str(error):
        return "It needs code from its own repository, which vlnkit does not run. Choose another model."
    if isinstance(error, KeyError):
        return f"One of its files is damaged: it lacks the entry {error}."
    return " ".join(dict.fromkeys(str(each).strip().partition("\n")[0] for each in (error, chain[-1])))


def load_tokenizer(name: str, revision: str | None = None, setting: str | None = None) -> Any:
    """Load a tokenizer. Where its files are missing, transformers would make one that knows no words."""
    from transformers import AutoTokenizer

    tokenizer = load_pretrained(AutoTokenizer, name, setting, revision=revision)
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{name} has no vocabulary. Put the tokenizer's files there, or name another.")
    return tokenizer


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


def absolute_name(name: str) -> str:
    """Give a folder's absolute path, so that a checkpoint finds it from anywhere. A Hub name stays as it is."""
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.is_dir() else name


def loaded_commit(name: str, revision: str | None) -> str | None:
    """Give the Hub commit at which a model has just been loaded. A folder has none."""
    from transformers.utils.hub import cached_file, extract_commit_hash

    if Path(name).is_dir():
        return None
    return extract_commit_hash(cached_file(name, "config.json", revision=revision, local_files_only=True), None)


def tokenizer_digest(tokenizer: Any) -> str:
    """Digest a tokenizer's vocabulary, and how it treats case and punctuation."""
    sample = tokenizer("Walk past the Sofa, then stop.", add_special_tokens=False)["input_ids"]
    return hashlib.sha256(ascii((sorted(tokenizer.get_vocab().items()), sample)).encode()).hexdigest()[:16]


def weights_digest(weights: Iterable[Any]) -> str:
    """Digest the signs of a sample of some tensors. They are the same in any precision, and training changes them."""
    samples = (weight.detach().flatten()[:: 1 + weight.numel() // SIGNS_READ] for weight in weights)
    digests = (hashlib.sha256(sample.signbit().cpu().numpy().tobytes()).digest() for sample in samples)
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16]
