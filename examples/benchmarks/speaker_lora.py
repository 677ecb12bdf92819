"""Time SmolLM2-135M with LoRA on a CPU in bf16, beside PEFT's own layers and transformers' own ``generate``.

OMP_NUM_THREADS=1 python examples/benchmarks/speaker_lora.py --root DIR [--checkpoint best.ckpt]

The prompt is the richer one of ``reverie-speaker-captions``. Without a checkpoint the adapters first train for
``--steps``, so that sentences end as instructions do.
"""

import argparse
from functools import partial
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from timing import compare, print_machine

from vlnkit import InstructionGAN, REVERIEDataModule
from vlnkit.recipes import load_recipe

PROMPT = {"turns": True, "face_target": True, "storey": True, "most_objects": 4, "max_tokens": 48}
BATCH, CANDIDATES, TEMPERATURE = 12, 24, 0.7
bf16 = partial(torch.autocast, "cpu", torch.bfloat16, cache_enabled=False)  # as Lightning sets it


class StockAdapters(InstructionGAN):
    def adapt(self, base: Any) -> Any:
        sizes = {"r": self.settings.lora_rank, "lora_alpha": self.settings.lora_alpha}
        return get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear", **sizes))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--root", required=True, help="a data root with REVERIE and the captions")
    parser.add_argument("--checkpoint", help="trained with reverie-speaker-smollm")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--items", type=int, default=15)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print_machine()
    torch.manual_seed(0)
    recipe = load_recipe("reverie-speaker-smollm")
    data = REVERIEDataModule(options.root, **recipe["data"]["init_args"], object_features="captions")
    ours, stock = (kind(**recipe["model"]["init_args"] | PROMPT) for kind in (InstructionGAN, StockAdapters))
    train = data.batch("train")
    optimizers = {gan: torch.optim.AdamW(gan.generator.trained_weights().values(), fused=True) for gan in (ours, stock)}

    def step(gan: InstructionGAN, number: int = 0) -> None:
        with bf16():
            loss = gan.objective(train[7 * number :: len(train) // BATCH][:BATCH], "generator")[0]
        loss.backward()
        torch.nn.utils.clip_grad_norm_(gan.parameters(), 1.0)
        optimizers[gan].step()
        optimizers[gan].zero_grad()

    compare(
        f"A step of {BATCH}", {"vlnkit": partial(step, ours), "PEFT's layers": partial(step, stock)}, options.repeats
    )
    if options.checkpoint:
        ours.load_weights(options.checkpoint)
    for number in range(0 if options.checkpoint else options.steps):
        step(ours, number + 1)
    stock.generator.load_state_dict(ours.generator.state_dict())
    unseen = data.items("val_unseen")
    items = unseen[:: len(unseen) // options.items][: options.items]

    @bf16()
    def speak() -> None:
        ours.speak(items, data.scenes, candidates=CANDIDATES, sampling_temperature=TEMPERATURE)

    @bf16()
    @torch.no_grad()
    def generate() -> None:
        table, heads = stock.generator.eval().embed_prompts(stock.prompts(items[:1], data.scenes))
        sampling = {"do_sample": True, "temperature": TEMPERATURE, "top_k": 0, "num_return_sequences": CANDIDATES}
        stock.generator.model.generate(inputs_embeds=table[heads[0]][None], max_new_tokens=48, **sampling)

    jobs = {f"vlnkit, {len(items)} items": speak, "transformers' generate, 1 item": generate}
    compare(f"{CANDIDATES} candidates for each item", jobs, repeats=1, warm_up=False)


if __name__ == "__main__":
    main()
