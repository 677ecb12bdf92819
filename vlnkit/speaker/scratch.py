"""A small Llama that starts from random weights, and a vocabulary for it that is learnt from the training text."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from torch import Tensor, nn
from transformers import (
    AttentionInterface,
    AttentionMaskInterface,
    LlamaConfig,
    LlamaForCausalLM,
    PreTrainedTokenizerFast,
)

from vlnkit.training.dropout import Dropout

SCRATCH = "from-scratch"  # stands where a model's name would
BOS, EOS = "<s>", "</s>"
ALPHABET = [BOS, EOS, *sorted(pre_tokenizers.ByteLevel.alphabet())]
HEAD_WIDTH = 32
ATTENTION = "vlnkit"  # its name in transformers' registries


def learn_merges(texts: Iterable[str], vocabulary_size: int, like_llama: bool = False) -> list[str]:
    """Learn byte-pair encoding. Each merge is two tokens with a space between them."""
    tokenizer = _byte_level([], like_llama)
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary_size, special_tokens=ALPHABET[:2], initial_alphabet=ALPHABET[2:], show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]]


def build_tokenizer(merges: Sequence[str], like_llama: bool = False) -> Any:
    """Make the tokenizer of these merges. It falls back on bytes, so it can read and write any word.

    It writes lower case, unless ``like_llama``: then it keeps capitals and puts BOS first.
    """
    return PreTrainedTokenizerFast(tokenizer_object=_byte_level(merges, like_llama), bos_token=BOS, eos_token=EOS)


def llama_config(vocabulary_size: int, width: int, layers: int, heads: int, **options: Any) -> LlamaConfig:
    """Describe a small Llama for such a tokenizer."""
    return LlamaConfig(
        vocab_size=vocabulary_size,
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        bos_token_id=ALPHABET.index(BOS),
        eos_token_id=ALPHABET.index(EOS),
        **options,
    )


def build_llama(vocabulary_size: int, width: int, layers: int, dropout: float) -> LlamaForCausalLM:
    """Make a Llama with tied embeddings, and with dropout on what each block adds."""
    options = {"attn_implementation": cpu_attention(), "tie_word_embeddings": True}
    model = LlamaForCausalLM(llama_config(vocabulary_size, width, layers, width // HEAD_WIDTH, **options))
    for layer in model.model.layers:  # Llama itself drops only attention weights
        for last in (layer.self_attn.o_proj, layer.mlp.down_proj):
            last.register_forward_hook(_DropOutput(dropout))
    return model


def cpu_attention() -> str:
    """Register PyTorch's attention, with fp32 for training on a CPU, and give its name."""
    AttentionInterface.register(ATTENTION, _attention)
    AttentionMaskInterface.register(ATTENTION, AttentionMaskInterface()["sdpa"])
    return ATTENTION


def _attention(layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, *args: Any, **kwargs: Any) -> Any:
    attend = AttentionInterface()["sdpa"]
    if not (query.is_cpu and query.requires_grad):
        return attend(layer, query, key, value, *args, **kwargs)
    with torch.autocast("cpu", enabled=False):  # the CPU's kernel goes back five times slower in bf16
        return attend(layer, query.float(), key.float(), value.float(), *args, **kwargs)


class _DropOutput:
    def __init__(self, share: float) -> None:
        self.dropout = Dropout(share)

    def __call__(self, layer: nn.Module, inputs: Any, output: Tensor) -> Tensor:
        return self.dropout.train(layer.training)(output)


def _byte_level(merges: Sequence[str], like_llama: bool) -> Tokenizer:
    pairs = [(left, right) for left, right in map(str.split, merges)]
    tokens = dict.fromkeys([*ALPHABET, *map("".join, pairs)])
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, pairs))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=not like_llama)
    tokenizer.decoder = decoders.ByteLevel()
    if like_llama:
        tokenizer.post_processor = processors.TemplateProcessing(single=f"{BOS} $A", special_tokens=[(BOS, 0)])
    else:
        tokenizer.normalizer = normalizers.Lowercase()
    return tokenizer
