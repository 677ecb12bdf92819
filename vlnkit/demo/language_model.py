"""A small language model that needs no download."""

from collections.abc import Iterable
from pathlib import Path

import torch
from transformers import LlamaForCausalLM

from vlnkit.speaker import scratch
from vlnkit.utils.outputs import check_output
from vlnkit.utils.reading import PathLike
from vlnkit.utils.writing import atomic


def write_tiny_llama(
    folder: PathLike,
    texts: Iterable[str],
    *,
    hidden_size: int = 64,
    layers: int = 2,
    heads: int = 2,
    vocab_size: int = 512,
    seed: int = 0,
) -> Path:
    """Save a Llama with random weights, and a byte-level tokenizer learnt from ``texts``, and give the folder.

    Like Llama's, the tokenizer can write any text, puts BOS first and has no padding token. It has at most
    ``vocab_size`` entries, of which the first 258 are BOS, EOS and the bytes.
    """
    check_output(folder)
    tokenizer = scratch.build_tokenizer(scratch.learn_merges(texts, vocab_size, like_llama=True), like_llama=True)
    # Under LoRA the output layer stays frozen, and at the usual range of 0.02 no state could single out one token.
    config = scratch.llama_config(len(tokenizer), hidden_size, layers, heads, initializer_range=hidden_size**-0.5)
    with torch.random.fork_rng(devices=[]), atomic(folder) as staged:
        torch.manual_seed(seed)
        LlamaForCausalLM(config).save_pretrained(staged)
        tokenizer.save_pretrained(staged)
    return Path(folder)
