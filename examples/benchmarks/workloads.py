"""Generated data of R2R's proportions, and walks that do not depend on an agent's weights."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from scipy.sparse.csgraph import minimum_spanning_tree

from vlnkit.agent import STOP, Context, Scores, Steps
from vlnkit.agent.navigator import Navigator
from vlnkit.agent.walking import replay
from vlnkit.files import DataRoot, FeatureStore, ObjectLists
from vlnkit.world import House

WIDTH = 768
STOP_CHANCE = 0.11  # gives about 7.5 decisions an episode, as in DUET's recorded walks


def generate_house(name: str, viewpoints: int, random: np.random.Generator) -> House:
    """Scatter viewpoints about 2 m apart, with four neighbours each on average, as in Matterport3D."""
    side = int(np.ceil(np.sqrt(viewpoints)))
    grid = np.stack([*np.divmod(np.arange(viewpoints), side), np.zeros(viewpoints)], axis=1)
    positions = 2 * grid + random.normal(0, [0.6, 0.6, 0.05], grid.shape)
    gaps = np.linalg.norm(positions[:, None] - positions, axis=2)
    linked = (minimum_spanning_tree(gaps).toarray() > 0) | ((gaps > 0) & (gaps < 2.55))
    return House(name, [f"v{number}" for number in range(viewpoints)], positions, linked | linked.T)


def generate_items(house: House, count: int, hops: range, first: int, random: np.random.Generator) -> Iterator[dict]:
    """Yield R2R records with three instructions each, of R2R's lengths: 34 tokens on average, and some of 100."""
    while count:
        start, goal = random.choice(house.viewpoints, 2)
        if len(path := house.shortest_path(start, goal)) - 1 in hops:
            count -= 1
            lengths = random.lognormal(3.45, 0.4, 3).clip(8, 200).astype(int)
            ids = [random.integers(1000, 30000, length).tolist() for length in lengths]
            yield {"path_id": first + count, "scan": house.name, "path": path, "heading": 0.0, "instr_encodings": ids}


def write_root(root: Path, viewpoints: int = 90, paths: int = 783, hops: range = range(4, 7)) -> Path:
    """Write ``val_unseen`` and ``train``, each with 11 houses and as many episodes as R2R's val unseen."""
    random = np.random.default_rng(0)
    (root / "R2R").mkdir(parents=True)
    for first, split in enumerate(("val_unseen", "train")):
        items: list[dict] = []
        for number, share in enumerate(np.array_split(np.arange(paths), 11), start=11 * first):
            house = generate_house(f"house{number}", viewpoints, random)
            house.save(root / "connectivity")
            items += generate_items(house, len(share), hops, first * paths + len(items), random)
        (root / "R2R" / f"R2R_{split}.json").write_text(json.dumps(items))
    return root


def write_inputs(root: str | Path, folder: Path, width: int = WIDTH) -> dict[str, Path]:
    """Write random features and object lists for a root's houses, and give them as a DataModule's settings."""
    files, random = DataRoot(root), np.random.default_rng(0)
    keys = [f"{scan}_{viewpoint}" for scan in files.houses.names() for viewpoint in files.houses[scan].viewpoints]
    FeatureStore.write(folder / "views", zip(keys, cycle(random.standard_normal((100, 36, width), np.float32))), {})
    ObjectLists(zip(keys, cycle(random.integers(30, size=(100, 36, 3)).astype(str).tolist()))).save(folder / "lists")
    return {"view_features": folder / "views", "object_lists": folder / "lists"}


@contextmanager
def scripted(moves: Mapping[str, Sequence[str]] | None = None) -> Iterator[list[int]]:
    """Make every agent choose and wait for its choice as usual, but then take the given moves, or random ones.

    Random weights would make the lengths of walks, and so the timings, arbitrary. Yields each step's live episodes.
    """
    choose, random, live = Navigator.choose, np.random.default_rng(0), []

    def follow_script(agent: Navigator, context: Context, steps: Steps, scores: Scores) -> torch.Tensor:
        choose(agent, context, steps, scores).cpu()
        live.append(len(steps))
        if moves is not None:
            batch = context.batch
            return torch.from_numpy(replay(batch, steps, [moves[episode.instr_id] for episode in batch.episodes]))
        merit = np.where(steps.choices, random.random(steps.choices.shape), -1)
        merit[:, STOP] = 2 * (random.random(len(steps)) < STOP_CHANCE) * (steps.time > 0)
        return torch.from_numpy(merit.argmax(axis=1))

    with patch.object(Navigator, "choose", follow_script):
        yield live
