"""Agent steps a second in the real houses, with candidates and view features: python environment.py ROOT.

The agents of R2R's training split walk at random for the 15 steps of an episode, and resets are counted. The features
are random, since only their size matters, and lie in a store on disk like real ones.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import measure, print_machine

from vlnkit.env import Environment
from vlnkit.files import DataRoot
from vlnkit.files.features.views import FeatureStore

FEATURES = {"384 fp16 (captions)": (384, np.float16), "768 fp16": (768, np.float16), "768 fp32": (768, np.float32)}
EPISODES = {1: 1024, 64: 4096, 1024: 4096}  # for each batch size


def write_features(root: Path, out: Path, width: int, dtype: type) -> Path:
    files, views = DataRoot(root), np.random.default_rng(0).normal(size=(36, width)).astype(dtype)
    scans = sorted({item.scan for item in files.items("train")})
    FeatureStore.write(out, ((f"{scan}_{one}", views) for scan in scans for one in files.houses[scan].viewpoints), {})
    return out


def walk(env: Environment, batch_size: int) -> None:
    draws = np.random.default_rng(0).integers(2**30, size=(env.step_limit, EPISODES[batch_size]))
    for first in range(0, EPISODES[batch_size], batch_size):
        seen = env.reset(range(first, first + batch_size))
        for draw in draws[:, first : first + batch_size]:
            seen = env.step(draw % seen.candidates.mask.sum(axis=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    root = parser.parse_args().root
    print_machine()
    print("\n| Features | Batch | Steps a second | Steps a CPU second |\n|---|--:|--:|--:|")
    for name, kind in {"none": None, **FEATURES}.items():
        with tempfile.TemporaryDirectory() as folder:
            features = write_features(root, Path(folder, "views"), *kind) if kind else None
            env = Environment(root, "r2r", "train", view_features=features, captions=False)
            for batch_size, episodes in EPISODES.items():
                steps, timing = episodes * env.step_limit, measure(partial(walk, env, batch_size))
                print(f"| {name} | {batch_size:,} | {steps / timing.wall:,.0f} | {steps / timing.cpu:,.0f} |")


if __name__ == "__main__":
    main()
