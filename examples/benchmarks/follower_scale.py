"""See whether the follower's time and memory keep in step with its work, on generated houses.

    python examples/benchmarks/follower_scale.py

It runs the paper's size on a GPU, and the caption recipes' size on a CPU. A token is a view, an object or a map node.
"""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from devices import device_name, peak_memory, settled_clock
from timing import print_machine
from workloads import scripted, write_inputs, write_root

from vlnkit import R2RDataModule, WPCLAgent
from vlnkit.agent import Rollout
from vlnkit.data import Batch
from vlnkit.files import ObjectStore
from vlnkit.files.features.objects import Objects
from vlnkit.recipes import load_recipe
from vlnkit.utils.precision import default_device, fastest_autocast, fastest_dtype

DEVICE = default_device()
SMALL = load_recipe("reverie-captions")["model"]["init_args"] | {"text_model": None}
SIZES = {"feature_size": 768} if DEVICE.type == "cuda" else SMALL
OBJECTS, OBJECT_WIDTH = 100, 256


def episodes(folder: Path, **shape: object) -> Batch:
    root = write_root(folder, paths=86, **shape)
    return R2RDataModule(root, **write_inputs(root, folder, SIZES["feature_size"])).batch("train")


def like_soon(batch: Batch, folder: Path) -> Batch:
    """Put 100 objects at every viewpoint, and allow SOON's 20 decisions."""
    random, houses = np.random.default_rng(0), batch.scenes.houses
    features = random.standard_normal((OBJECTS, OBJECT_WIDTH)).astype(np.float16)
    objects = Objects(list(map(str, range(OBJECTS))), features, *random.random((2, OBJECTS, 2)))
    places = (f"{scan}_{viewpoint}" for scan in houses.names() for viewpoint in houses[scan].viewpoints)
    store = ObjectStore.write(folder / "objects", ((place, objects) for place in places), {})
    renamed = [replace(episode, item=replace(episode.item, task="soon")) for episode in batch.episodes]
    return Batch(renamed, replace(batch.scenes, object_store=store, object_feature_size=OBJECT_WIDTH))


def cases(folder: Path) -> Iterator[tuple[str, Batch, int]]:
    usual = episodes(folder / "usual")
    yield from (("R2R's proportions", usual, size) for size in (1, 8, 64))
    yield "348 viewpoints, as in the largest house", episodes(folder / "large", viewpoints=348), 8
    soon = like_soon(episodes(folder / "long", viewpoints=200, hops=range(12, 20)), folder)
    yield from (("SOON's long paths, with 100 objects", soon, size) for size in (2, 8))


def train(agent: WPCLAgent, batch: Batch) -> list[Rollout]:
    with fastest_autocast(DEVICE):
        rollouts = agent.train().dagger_rollouts(batch[: len(batch) // 2], batch[len(batch) // 2 :])
        loss = sum(agent.rollout_losses(*rollouts).values())
    loss.backward()
    return list(rollouts)


def evaluate(agent: WPCLAgent, batch: Batch) -> list[Rollout]:
    with torch.no_grad(), fastest_autocast(DEVICE):
        rollout = agent.eval().rollout(batch[: len(batch) // 2])
    assert rollout.trajectories
    return [rollout]


def measure(job: Callable[[WPCLAgent, Batch], list[Rollout]], agent: WPCLAgent, batch: Batch) -> str:
    """Give the seconds of a second run, and the microseconds for each of its tokens."""
    for _ in range(2):
        with scripted():
            start = settled_clock()
            rollouts = job(agent, batch)
            seconds = settled_clock() - start
    tokens = sum(each.steps.known.sum() + agent.look(each.context.batch, each.steps).mask.sum() for each in rollouts)
    return f"{seconds:.3f} | {seconds / tokens * 1e6:.0f}"


def main() -> None:
    print_machine()
    print(f"{device_name(DEVICE)}, {fastest_dtype(DEVICE)}\n")
    print("| Episodes | Batch | Training s | µs a token | Greedy s | µs a token | Peak GiB so far |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for name, whole, size in cases(Path(folder)):
            agent = WPCLAgent(**SIZES | {"object_feature_size": whole.scenes.object_feature_size}).to(DEVICE)
            batch = whole[:: len(whole) // (2 * size)][: 2 * size]
            times = " | ".join(measure(job, agent, batch) for job in (train, evaluate))
            print(f"| {name} | {size} | {times} | {peak_memory(DEVICE) / 2**30:.1f} |", flush=True)


if __name__ == "__main__":
    main()
