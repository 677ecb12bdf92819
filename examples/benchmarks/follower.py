"""Time the follower's training and inference, from Python and from the command line.

python examples/benchmarks/follower.py --root DIR

It walks R2R's real houses with random features. The policy's own choices are replaced by the expert's, since random
weights would make the lengths of walks, and so the timings, arbitrary.
"""

import argparse
import tempfile
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from timing import command, compare, print_machine
from torch.utils.flop_counter import FlopCounterMode

from vlnkit import R2RDataModule, WPCLAgent, WPCLPretrainer
from vlnkit.agent import Context, Scores, Steps
from vlnkit.data import Batch
from vlnkit.files import DataRoot, FeatureStore, ObjectLists
from vlnkit.hardware import default_device, fastest_dtype
from vlnkit.recipes import load_recipe

WIDTH = 768
SMALL = load_recipe("r2r-captions")["model"]["init_args"] | {"text_model": None, "feature_size": WIDTH}


class GuidedAgent(WPCLAgent):
    """Scores each step as it comes, and then goes where the expert would."""

    def choose(self, context: Context, steps: Steps, scores: Scores) -> torch.Tensor:
        super().choose(context, steps, scores).cpu()  # a real agent waits for its choice
        return torch.as_tensor(self.expert(context, steps))


def write_inputs(root: str, folder: Path) -> None:
    """Write random features and object lists for every house."""
    files, random = DataRoot(root), np.random.default_rng(0)
    scans, views = files.houses.names(), random.standard_normal((100, 36, WIDTH)).astype(np.float16)
    keys = [f"{scan}_{viewpoint}" for scan in scans for viewpoint in files.houses[scan].viewpoints]
    FeatureStore.write(folder / "views", zip(keys, cycle(views)), {})
    ObjectLists({key: random.integers(30, size=(36, 3)).astype(str).tolist() for key in keys}).save(
        folder / "lists.json"
    )


def train(agent: WPCLAgent, optimizer: torch.optim.Optimizer, batch: Batch) -> None:
    with autocast():
        loss = sum(agent.train().losses(batch).values())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    loss.item()


def infer(agent: WPCLAgent, batch: Batch) -> int:
    with torch.no_grad(), autocast():
        rollout = agent.eval().rollout(batch)
    assert rollout.trajectories
    return len(rollout.steps)


def autocast() -> torch.autocast:
    device = default_device()
    return torch.autocast(device.type, fastest_dtype(device), enabled=fastest_dtype(device) != torch.float32)


def time_python(name: str, settings: dict[str, object], whole: Batch, sizes: list[int], repeats: int) -> None:
    agent = GuidedAgent(**settings).to(default_device())
    optimizer = torch.optim.AdamW(agent.parameters(), 1e-5, fused=True)
    spread = whole[:: len(whole) // (2 * max(sizes))]
    jobs = {f"greedy, {size} episodes": partial(infer, agent, spread[:size]) for size in sizes}
    jobs |= {
        f"training step, {size} + {size} episodes": partial(train, agent, optimizer, spread[: 2 * size])
        for size in sizes
    }
    pretrainer = WPCLPretrainer(**settings).to(default_device())
    optimizer = torch.optim.AdamW(pretrainer.parameters(), 1e-5, fused=True)
    jobs[f"pretraining step, {sizes[-1]} paths"] = partial(train, pretrainer, optimizer, spread[: sizes[-1]])
    compare(f"{name}, from Python", jobs, repeats)
    with FlopCounterMode(display=False) as counter:
        decisions = infer(agent, spread[: sizes[-1]])
    print(f"\n{counter.get_total_flops() / decisions / 1e9:.3f} GFLOP for each of {decisions} greedy decisions")


def time_commands(root: str, folder: Path, repeats: int) -> None:
    run = folder / "run"
    fit = ["fit", "--config", "r2r-captions", "--model.text_model", "null", "--model.feature_size", WIDTH]
    fit += ["--data.root", root, "--data.view_features", folder / "views", "--data.object_lists", folder / "lists.json"]
    fit += ["--trainer.limit_val_batches", 0, "--trainer.default_root_dir", run]
    predict = ["predict", "--ckpt_path", run / "last.ckpt", "--split", "val_unseen", "--out", folder / "walks.json"]
    jobs = {f"fit, {steps} steps": command(*fit, "--trainer.max_steps", steps) for steps in (1, 50)}
    jobs["predict, 128 episodes"] = command(*predict, "--trainer.limit_predict_batches", 1)
    jobs["predict, all of val unseen"] = command(*predict)
    compare("Caption size, whole commands, with the agent's own choices", jobs, repeats, warm_up=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", required=True, help="a data root with connectivity/ and R2R/")
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    print_machine()
    print(f"{default_device()}, {fastest_dtype(default_device())}")
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_inputs(options.root, folder)
        whole = R2RDataModule(options.root, folder / "views", object_lists=folder / "lists.json").batch("train")
        time_python("Caption size", SMALL, whole, [1, 16, 64], options.repeats)
        time_python("Paper size", {}, whole, [1, 8], options.repeats)
        time_commands(options.root, folder, options.repeats)


if __name__ == "__main__":
    main()
