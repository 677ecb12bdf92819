"""Time augmentation with small untrained models in generated houses, on the GPU if there is one.

python examples/benchmarks/augment.py [--paths 300 3000] [--root DIR]

An untrained speaker never stops early, so each sentence has all its tokens.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import torch
from timing import compare, print_machine

from vlnkit import InstructionGAN, R2RDataModule, REVERIEDataModule
from vlnkit.augment import augment, sample_paths
from vlnkit.demo import training, write_dataset

TOKENS = 32


def time_models(folder: Path, counts: list[int], batch_size: int) -> None:
    """Speak for each count of paths, and then filter the sentences with a follower."""
    root = write_dataset(folder / "data", train_houses=2 + max(counts) // 60, train_paths=16, grid=(4, 3))
    data = {"root": root, "view_features": "views.hdf5"}
    speaker, follower = folder / "speaker.ckpt", folder / "follower.ckpt"
    training.build_agent(R2RDataModule(**data), seed=0).save(follower)
    torch.manual_seed(0)
    InstructionGAN("from-scratch", "from-scratch", feature_size=32, turns=True, max_tokens=TOKENS).save(speaker)
    run = partial(augment, task="r2r", encodings=False, batch_size=batch_size)
    run(folder / "warm-up.json", speaker, speaker_data=data, paths=8)
    for count in counts:
        spoken = folder / f"spoken-{count}.json"
        jobs = {
            "sample and speak": partial(
                run, spoken, speaker, speaker_data=data, paths=count, decoding={"sample": True}
            ),
            "follower's filter": partial(
                run, folder / f"kept-{count}.json", follower=follower, follower_data=data, spoken=spoken
            ),
        }
        compare(f"{count:,} paths", jobs, repeats=1, warm_up=False)


def time_sampling(root: str) -> None:
    """Sample paths in the real houses, from cold files."""
    for module in (R2RDataModule, REVERIEDataModule):
        jobs = {
            f"{count:,} paths": lambda module=module, count=count: list(sample_paths(module(root), count))
            for count in (10_000, 100_000)
        }
        compare(f"Sampling for {module.task.upper()}", jobs, repeats=1, warm_up=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paths", type=int, nargs="+", default=[300, 3000])
    parser.add_argument("--batch-size", type=int, default=1024 if torch.cuda.is_available() else 256)
    parser.add_argument("--root", help="a data root with R2R and REVERIE, to time path sampling in too")
    options = parser.parse_args()
    print_machine()
    if options.root:
        time_sampling(options.root)
    with tempfile.TemporaryDirectory() as folder:
        time_models(Path(folder), options.paths, options.batch_size)


if __name__ == "__main__":
    main()
