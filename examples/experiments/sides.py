"""Measure whether an R2R speaker tells left from right: how often it finds a real instruction likelier than its mirror.

python examples/experiments/sides.py --root DIR runs/r2r-speaker-captions/best.ckpt
"""

import argparse

import torch

from vlnkit import InstructionGAN, R2RDataModule
from vlnkit.world.mirror import swap_sides

AT_ONCE = 128


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkpoint")
    parser.add_argument("--root", required=True)
    options = parser.parse_args()
    speaker = InstructionGAN.load_from_checkpoint(options.checkpoint).eval()
    data, right = R2RDataModule(options.root, "captions", object_lists="captions"), []
    sided = [(item, text) for item in data.items("val_seen") for text in item.references if swap_sides(text) != text]
    for first in range(0, len(sided), AT_ONCE):
        items, texts = zip(*sided[first : first + AT_ONCE], strict=True)
        prompts = speaker.prompts(items, data.scenes)
        real, mirrored = (
            speaker.likelihood_loss(prompts, speaker.sentences(items, each))
            for each in (texts, [*map(swap_sides, texts)])
        )
        right += (real < mirrored).tolist()
    print(f"The real one is likelier for {sum(right) / len(right):.0%} of {len(right)} instructions. Chance is 50%.")


if __name__ == "__main__":
    main()
