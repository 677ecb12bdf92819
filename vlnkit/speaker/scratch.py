"""A small Llama that starts from random weights, and a vocabulary for it that is learnt from the training text."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers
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


def learn_merges(texts: Iterable[str], vocabulary_size: int) -> list[str]:
    """Learn byte-pair encoding. Each merge is two tokens with a space between them."""
    tokenizer = _byte_level([])
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary_size, special_tokens=ALPHABET[:2], initial_alphabet=ALPHABET[2:], show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]]


def build_tokenizer(merges: Sequence[str]) -> Any:
    """Make the lower-case tokenizer of these merges. It falls back on bytes, so it can read and write any word."""
    return PreTrainedTokenizerFast(tokenizer_object=_byte_level(merges), bos_token=BOS, eos_token=EOS)


def build_llama(vocabulary_size: int, width: int, layers: int, dropout: float) -> LlamaForCausalLM:
    """Make a Llama with tied embeddings, and with dropout on what each block adds."""
    AttentionInterface.register(ATTENTION, _attention)
    AttentionMaskInterface.register(ATTENTION, AttentionMaskInterface()["sdpa"])
    config = LlamaConfig(
        attn_implementation=ATTENTION,
        vocab_size=vocabulary_size,
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=width // HEAD_WIDTH,
        tie_word_embeddings=True,
        bos_token_id=ALPHABET.index(BOS),
        eos_token_id=ALPHABET.index(EOS),
    )
    model = LlamaForCausalLM(config)
    for layer in model.model.layers:  # Llama itself drops only attention weights
        for last in (layer.self_attn.o_proj, layer.mlp.down_proj):
            last.register_forward_hook(_DropOutput(dropout))
    return model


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


def _byte_level(merges: Sequence[str]) -> Tokenizer:
    pairs = [(left, right) for left, right in map(str.split, merges)]
    tokens = dict.fromkeys([*ALPHABET, *map("".join, pairs)])
    tokenizer = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, pairs))
    tokenizer.normalizer, tokenizer.decoder = normalizers.Lowercase(), decoders.ByteLevel()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    return tokenizer
