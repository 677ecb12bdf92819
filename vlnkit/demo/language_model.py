"""A small language model that needs no download."""

from collections.abc import Iterable
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from vlnkit.utils.outputs import check_output
from vlnkit.utils.reading import PathLike
from vlnkit.utils.writing import atomic

BOS, EOS = "<s>", "</s>"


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
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size, special_tokens=[BOS, EOS], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single=f"{BOS} $A", special_tokens=[(BOS, 0)])
    config = LlamaConfig(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=hidden_size,
        intermediate_size=2 * hidden_size,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        bos_token_id=0,
        eos_token_id=1,
        # Under LoRA the output layer stays frozen, and at the usual 0.02 no state could single out one token.
        initializer_range=hidden_size**-0.5,
    )
    with torch.random.fork_rng(devices=[]), atomic(folder) as staged:
        torch.manual_seed(seed)
        LlamaForCausalLM(config).save_pretrained(staged)
        PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=BOS, eos_token=EOS).save_pretrained(staged)
    return Path(folder)
