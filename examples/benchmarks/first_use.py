"""Time what the first run of r2r-captions computes and later runs find in the cache: captions and instructions.

python examples/benchmarks/first_use.py --root DIR
"""

import argparse
import os
import tempfile
import time

import torch
from timing import print_machine

from vlnkit import R2RDataModule, WPCLAgent
from vlnkit.recipes import load_recipe
from vlnkit.utils.precision import default_device, fastest_autocast


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--root", required=True)
    parser.add_argument("--cache", help="an empty folder to fill and keep. By default a temporary one")
    options, recipe = parser.parse_args(), load_recipe("r2r-captions")
    print_machine()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["VLNKIT_CACHE"] = options.cache or folder
        data, start = R2RDataModule(options.root, **recipe["data"]["init_args"]), time.perf_counter()
        loaders = [data.train_dataloader(), *data.val_dataloader()]
        print(f"Captions: {time.perf_counter() - start:.0f} s", flush=True)
        start = time.perf_counter()
        encoder = WPCLAgent(**recipe["model"]["init_args"]).to(default_device()).text_encoder
        with torch.no_grad(), fastest_autocast(default_device()):
            for batch in (batch for loader in loaders for batch in loader):
                later = (episode.instruction for each in batch.following() for episode in each.episodes)
                encoder.read_ahead([episode.instruction for episode in batch.episodes], later)
        print(f"Instructions: {time.perf_counter() - start:.0f} s")


if __name__ == "__main__":
    main()
