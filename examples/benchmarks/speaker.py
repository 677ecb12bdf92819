"""Time the caption recipe's speaker, or measure how much a trained one reads its paths.

python examples/benchmarks/speaker.py time --root DIR --checkpoint best.ckpt
python examples/benchmarks/speaker.py shuffle --root DIR --checkpoint best.ckpt
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import torch
from timing import command, compare, print_machine, python

from vlnkit import InstructionGAN, REVERIEDataModule
from vlnkit.files.annotations import write_items
from vlnkit.metrics import score_instructions
from vlnkit.metrics.instructions import diversity
from vlnkit.recipes import load_recipe
from vlnkit.speaker import shuffle_paths
from vlnkit.utils.precision import fastest_autocast
from vlnkit.utils.progress import track

RECIPE = "reverie-speaker-captions"
DECODINGS = [
    ("Greedy generation", {"candidates": 1}, (1, 64, 1024)),
    ("Sampling", {"sample": True}, (1, 1024)),
    ("Consensus", {}, (1, 64)),
]


def time_speaker(data: REVERIEDataModule, checkpoint: str, repeats: int) -> None:
    """Time start-up, a training step of each stage, and generation for few and for many paths."""
    print_machine()
    torch.manual_seed(0)
    gan = InstructionGAN(**load_recipe(RECIPE)["model"]["init_args"])
    gan.load_weights(checkpoint)
    gan.require_discriminator()
    batch, unseen = next(iter(data.train_dataloader())), data.batch("val_unseen", per_item=True)
    timed = partial(compare, repeats=repeats, warm_up=repeats > 1)

    stages = ("generator", "discriminator", "adversarial")
    steps = {stage: lambda stage=stage: gan.objective(batch, stage)[0].backward() for stage in stages}
    timed(f"Forward and backward, {len(batch)} samples", steps)
    for name, decoding, counts in DECODINGS:
        speak = partial(gan.speak, scenes=unseen.scenes, **decoding)
        timed(f"{name} from Python", {f"{count} paths": partial(speak, unseen.items[:count]) for count in counts})

    with tempfile.TemporaryDirectory() as folder:
        weights, out = Path(folder, "speaker.ckpt"), Path(folder, "out.json")
        gan.save(weights)
        jobs = {"import vlnkit.InstructionGAN": python("-c", "from vlnkit import InstructionGAN")}
        for count in (1, 64):
            write_items(paths := Path(folder, f"{count}.json"), unseen.items[:count])
            sources = ("--config", RECIPE, "--data.root", data.root, "--ckpt_path", weights)
            jobs[f"vlnkit predict, {count} paths"] = command("predict", *sources, "--split", paths, "--out", out)
        timed("In a new process", jobs)


def score_shuffled(data: REVERIEDataModule, checkpoint: str, greedy: bool) -> None:
    """Score val unseen with each target shown another item's path. ``vlnkit validate`` gives the true paths' score."""
    gan = InstructionGAN.load_from_checkpoint(checkpoint, **{"candidates": 1} if greedy else {})
    scenes, size = data.scenes, data.eval_batch_size
    items = shuffle_paths(data.items("val_unseen"))
    firsts = track(range(0, len(items), size), "Speaking")
    with fastest_autocast(gan.device):
        sentences = [item.references[0] for first in firsts for item in gan.speak(items[first : first + size], scenes)]
    scores = score_instructions(sentences, [item.references for item in items]) | diversity(sentences)
    print("Paths shuffled among targets:", ", ".join(f"{name} {value:.4f}" for name, value in scores.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["time", "shuffle"])
    parser.add_argument("--root", required=True, help="a data root with REVERIE and the captions")
    parser.add_argument("--checkpoint", required=True, help=f"trained with {RECIPE}")
    parser.add_argument("--greedy", action="store_true", help="shuffle without consensus decoding")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    data = REVERIEDataModule(options.root, **load_recipe(RECIPE)["data"]["init_args"])
    if options.job == "time":
        time_speaker(data, options.checkpoint, options.repeats)
    else:
        score_shuffled(data, options.checkpoint, options.greedy)


if __name__ == "__main__":
    main()
