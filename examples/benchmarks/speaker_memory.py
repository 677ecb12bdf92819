"""Peak memory of adversarial steps with Llama-2-7B against OpenLLaMA-3B, at their true sizes with random weights.

    python examples/benchmarks/speaker_memory.py                      # on a GPU
    python examples/benchmarks/speaker_memory.py --sampled-tokens 2   # on a CPU

A first, tiny step creates Adam's moments. The second is the paper recipe's worst case: every prompt names ten objects,
and every real and fake instruction has ``max_tokens`` tokens.
"""

import argparse
import copy
import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from bitsandbytes.nn import Linear4bit, Params4bit
from lightning import Trainer
from timing import print_machine
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from vlnkit import InstructionGAN, REVERIEDataModule
from vlnkit.data.batch import Batch
from vlnkit.demo import write_dataset
from vlnkit.hardware import PRECISIONS, default_device, fastest_dtype
from vlnkit.speaker import Prompt
from vlnkit.world import Instruction

VOCABULARY, PROMPT_VIEWS, PROMPT_TOKENS = 32_000, 7, 24
SIZES = {  # width, feed-forward width, layers, heads
    "generator": (4096, 11008, 32, 32),
    "discriminator": (3200, 8640, 26, 32),
}
DEVICE = default_device()
DTYPE = fastest_dtype(DEVICE)


def random_llama(width: int, inner: int, layers: int, heads: int) -> LlamaForCausalLM:
    """Build an NF4 Llama without ever holding more than one layer in full. Each layer is a copy of the first."""
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=width,
        intermediate_size=inner,
        num_hidden_layers=1,
        num_attention_heads=heads,
    )
    model = LlamaForCausalLM._from_config(config, dtype=DTYPE)
    first = model.model.layers[0]
    for name, full in list(first.named_modules()):
        if isinstance(full, torch.nn.Linear):
            small = Linear4bit(full.in_features, full.out_features, False, DTYPE, quant_type="nf4", device="meta")
            small.weight = Params4bit(full.weight.data, requires_grad=False, quant_type="nf4", module=small).to(DEVICE)
            small.support_avx512bf16_for_cpu = False
            first.set_submodule(name, small)
    for number in range(1, layers):
        model.model.layers.append(copy.deepcopy(first, {id(model.config): model.config}))
        model.model.layers[-1].self_attn.layer_idx = number
    model.config.num_hidden_layers, model.is_loaded_in_4bit = layers, True
    return model.to(DEVICE)


def numbered_words(seed: int) -> PreTrainedTokenizerFast:
    """Make a tokenizer whose ids depend on the seed, so that two of them need the bridge."""
    words = [
        "<unk>",
        "<s>",
        "</s>",
        *(f"w{number}" for number in np.random.default_rng(seed).permutation(VOCABULARY - 3)),
    ]
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")


class TrueSize(InstructionGAN):
    """The paper's recipe, with random bases and the longest inputs."""

    sampled_tokens: int

    def load_base(self, network: str) -> tuple[Any, Any]:
        return random_llama(*SIZES[network]), numbered_words(seed=list(SIZES).index(network))

    def build_prompt(self, item: Any, scenes: Any) -> Prompt:
        prompt = super().build_prompt(item, scenes)
        rows = np.resize(np.arange(len(prompt.views)), PROMPT_VIEWS)
        return Prompt(prompt.views[rows], prompt.cues[rows], "w1 " * PROMPT_TOKENS if self.global_step else "")

    def draw_noise(self, batch: Batch) -> torch.Tensor:
        noise = super().draw_noise(batch)
        noise[..., self.generator.end] = -1e4
        return noise

    def training_step(self, batch: Batch, batch_idx: int) -> torch.Tensor:
        generator = self.generator
        length = generator.max_tokens = self.settings.max_tokens if self.global_step else 1

        def sample_a_few(prompts: list[Prompt], noise: torch.Tensor) -> torch.Tensor:
            generator.max_tokens = min(self.sampled_tokens, length)
            sampled = type(generator).sample(generator, prompts, noise)
            return torch.cat([sampled, noise[:, sampled.shape[1] :].argmax(dim=-1)], dim=1)

        generator.sample = sample_a_few
        episodes = [replace(episode, instruction=Instruction("w2 " * length)) for episode in batch.episodes]
        return super().training_step(replace(batch, episodes=episodes if self.global_step else episodes[:1]), batch_idx)

    def on_train_start(self) -> None:
        super().on_train_start()
        report("both networks built")

    def on_train_batch_end(self, outputs: Any, batch: Batch, batch_idx: int) -> None:
        super().on_train_batch_end(outputs, batch, batch_idx)
        moved = sum(bool(weight.any()) for name, weight in self.state_dict().items() if "lora_B" in name)
        report(f"step {self.global_step}, loss {outputs['loss']:.3f}, {moved} adapters have moved")


def report(moment: str) -> None:
    if DEVICE.type == "cuda":
        peak = f"{torch.cuda.max_memory_reserved() / 2**30:.2f} GiB reserved on {torch.cuda.get_device_name()}"
    else:
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        peak = f"{resident / 2**30:.2f} GiB resident, on the CPU"
    print(f"{moment}: peak {peak}, in {DTYPE}, after {time.process_time():.0f} CPU s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--max-tokens", type=int, default=64)
    parser.add_argument(
        "--sampled-tokens",
        type=int,
        default=sys.maxsize,
        help="sample only this many of each fake's tokens and fill the rest at random, since a CPU samples slowly",
    )
    options = parser.parse_args()
    print_machine()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        root = write_dataset(Path(folder, "root"), train_houses=1, unseen_houses=1, feature_size=2048)
        gan = TrueSize(generator_steps=0, discriminator_steps=0, adversarial_steps=2, max_tokens=options.max_tokens)
        gan.sampled_tokens = options.sampled_tokens
        quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
        trainer = Trainer(
            accelerator=DEVICE.type, devices=1, precision=PRECISIONS[DTYPE], max_epochs=-1, limit_val_batches=0, **quiet
        )
        trainer.fit(gan, REVERIEDataModule(root, "views.hdf5", batch_size=options.batch_size))


if __name__ == "__main__":
    main()
