"""Samples a second and peak memory of the adversarial stage, with networks of true size and random weights.

    python examples/benchmarks/speaker_adversarial.py                                 # the paper's, on a GPU
    python examples/benchmarks/speaker_adversarial.py --models smollm2 --batches 1 48  # on a CPU

Rates are for sentences whose lengths, real and fake, are spread like REVERIE's. On a GPU, memory is also given
for the worst case: every prompt names ten objects, and every sentence has ``max_tokens`` tokens.
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.stats import lognorm
from timing import print_machine
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from vlnkit import InstructionGAN, REVERIEDataModule
from vlnkit.data.batch import Batch
from vlnkit.demo import write_dataset
from vlnkit.speaker import Prompt
from vlnkit.utils.precision import default_device, fastest_dtype
from vlnkit.world import Instruction

SHAPES = {  # vocabulary, width, feed-forward width, layers, heads, key-value heads
    "llama-2-7b": (32_000, 4096, 11008, 32, 32, 32),
    "open-llama-3b": (32_000, 3200, 8640, 26, 32, 32),
    "smollm2-135m": (49_152, 576, 1536, 30, 9, 3),
}
MODELS: dict[str, dict[str, Any]] = {
    "paper": {"generator": "llama-2-7b", "discriminator": "open-llama-3b"},
    "smollm2": {
        "generator": "smollm2-135m",
        "discriminator": "smollm2-135m",
        "quantization": None,
        "gradient_checkpointing": False,
    },
}
TOKENS = lognorm(s=0.33, scale=19.7)  # fitted to REVERIE's training instructions: the mean is 21 with EOS
MOST_VIEWS, MOST_PROMPT_TOKENS = 7, 24
DEVICE = default_device()
DTYPE = fastest_dtype(DEVICE)
ON_GPU = DEVICE.type == "cuda"


def random_llama(name: str, nf4: bool) -> LlamaForCausalLM:
    """Build a Llama on the device, never holding more than one of its NF4 matrices in full."""
    from bitsandbytes.nn import Linear4bit, Params4bit

    sizes = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"
    config = LlamaConfig(**dict(zip(sizes.split(), SHAPES[name], strict=True)))
    if not nf4:
        return LlamaForCausalLM._from_config(config, dtype=DTYPE).to(DEVICE)
    with torch.device("meta"):
        model = LlamaForCausalLM._from_config(config, dtype=DTYPE)
    for path, full in list(model.model.layers.named_modules()):
        if isinstance(full, torch.nn.Linear):
            small = Linear4bit(full.in_features, full.out_features, False, DTYPE, quant_type="nf4", device="meta")
            drawn = torch.empty_like(full.weight, device=DEVICE).normal_(std=0.02)
            small.weight = Params4bit(drawn, requires_grad=False, quant_type="nf4", module=small).to(DEVICE)
            small.support_avx512bf16_for_cpu = False
            model.model.layers.set_submodule(path, small)
    for layer in model.modules():
        if (weight := getattr(layer, "weight", None)) is not None and weight.is_meta:
            layer.to_empty(device=DEVICE).weight.data.normal_(mean=float(weight.ndim == 1), std=0.02)
    model.model.rotary_emb, model.is_loaded_in_4bit = type(model.model.rotary_emb)(config).to(DEVICE), True
    return model


def numbered_words(count: int, seed: int) -> PreTrainedTokenizerFast:
    """Make a tokenizer whose ids depend on the seed, so that two of them need the bridge."""
    words = ["<unk>", "<s>", "</s>", *(f"w{number}" for number in np.random.default_rng(seed).permutation(count - 3))]
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>")


class TrueSize(InstructionGAN):
    """Random bases, with prompts and sentences of chosen lengths."""

    worst = False
    fake_lengths: list[int]

    def load_base(self, network: str) -> tuple[Any, Any]:
        name = self.settings[network]
        words = numbered_words(SHAPES[name][0], seed=list(SHAPES).index(name))
        return random_llama(name, self.settings.quantization == "nf4"), words

    def build_prompt(self, item: Any, scenes: Any) -> Prompt:
        prompt = super().build_prompt(item, scenes)
        views, tokens = (MOST_VIEWS, MOST_PROMPT_TOKENS) if self.worst else np.random.randint([5, 8], [8, 21])
        rows = np.resize(np.arange(len(prompt.views)), views)
        return Prompt(prompt.views[rows], prompt.cues[rows], "w1 " * tokens)

    def draw_noise(self, batch: Batch) -> torch.Tensor:
        noise = super().draw_noise(batch)
        noise[..., self.generator.end] = -1e4
        noise[list(range(len(batch))), [length - 1 for length in self.fake_lengths], self.generator.end] = 1e4
        return noise


def samples_a_second(gan: TrueSize, optimizer: torch.optim.Optimizer, data: Batch, size: int, batches: int) -> float:
    """Time accumulated batches and one update, under autocast as Lightning sets it."""
    count, most = size * batches, gan.settings.max_tokens
    # Even quantiles, so that few samples and many have the same mean length.
    lengths = np.full(count, most) if gan.worst else TOKENS.ppf((np.arange(count) + 0.5) / count).round().clip(2, most)
    real, fake = (np.random.permutation(lengths.astype(int)).reshape(batches, size).tolist() for _ in range(2))
    start = time.perf_counter() if ON_GPU else time.process_time()
    for real_lengths, gan.fake_lengths in zip(real, fake, strict=True):
        episodes = [replace(data.episodes[0], instruction=Instruction("w2 " * (each - 1))) for each in real_lengths]
        with torch.autocast(DEVICE.type, DTYPE, enabled=torch.float32 != DTYPE, cache_enabled=False):
            loss = gan.objective(replace(data, episodes=episodes), "adversarial")[0]
        gan.backward(loss)
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)  # as within an accumulation window, the gradients keep their memory
    if not loss.isfinite():
        raise SystemExit("The loss is not finite.")
    return count / ((time.perf_counter() if ON_GPU else time.process_time()) - start)


def peak_memory() -> str:
    """Give the GiB allocated and reserved at most since the last call."""
    peak = f"{torch.cuda.max_memory_allocated() / 2**30:.2f} ({torch.cuda.max_memory_reserved() / 2**30:.2f})"
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    return peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", choices=list(MODELS), default="paper")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16, 24, 48], help="the batch sizes")
    options = parser.parse_args()
    print_machine()
    torch.manual_seed(0)
    np.random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        root = write_dataset(Path(folder, "root"), train_houses=1, unseen_houses=1, feature_size=2048)
        data = REVERIEDataModule(root, "views.hdf5").batch("train")
        gan = TrueSize(**MODELS[options.models])
        gan.require_discriminator()
        optimizer = gan.configure_optimizers()["optimizer"]
        samples_a_second(gan, optimizer, data, 2, 1)  # warms up, and creates Adam's moments
        where = torch.cuda.get_device_name() if ON_GPU else "the CPU, for each second of processor time"
        print(f"{options.models} in {DTYPE} on {where}\n\n| Batch | Samples a second | Ratio |", end="")
        print(" GiB allocated (reserved) | Worst case |\n" + "|--:" * 5 + "|" if ON_GPU else "\n" + "|--:" * 3 + "|")
        rates = []
        for size in options.batches:
            if ON_GPU:
                peak_memory()
            gan.worst = False
            rates.append(samples_a_second(gan, optimizer, data, size, min(8, max(1, 48 // size))))
            row = [size, f"{rates[-1]:.2f}", f"{rates[-1] / rates[0]:.1f}"]
            if ON_GPU:
                row.append(peak_memory())
                gan.worst = True
                samples_a_second(gan, optimizer, data, size, 1)
                row.append(peak_memory())
            print("| " + " | ".join(map(str, row)) + " |", flush=True)


if __name__ == "__main__":
    main()
