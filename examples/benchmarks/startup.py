"""Time what comes before any work: imports, help, and loading houses and annotations, also at ScaleVLN's size.

python examples/benchmarks/startup.py --root DIR [--only imports houses splits scale] [--episodes 4900000]
"""

import argparse
import json
import math
import multiprocessing
import resource
import tempfile
import time
from itertools import islice
from pathlib import Path

import msgspec
import networkx
import numpy as np
from timing import command, compare, print_machine, python

from vlnkit.files import DataRoot, FeatureStore
from vlnkit.world import House

R2R_EPISODES = 14_039
MOST_COPIES = 15  # of the 90 houses


def load_with_vlnkit(files: list[Path]) -> list[object]:
    """Read the graphs, and find all shortest paths and every viewpoint's candidates."""
    return [(house.distances, house.sightlines) for house in map(House.from_file, files)]


def load_with_networkx(files: list[Path]) -> list[object]:
    """Read the graphs and find all shortest paths, as the benchmarks' evaluators do. This finds no candidates."""
    shortest = []
    for file in files:
        records = json.loads(file.read_text(encoding="utf-8"))
        places = {row: record["pose"][3:12:4] for row, record in enumerate(records) if record["included"]}
        edges = [(a, b) for a in places for b in places if records[a]["unobstructed"][b]]
        graph = networkx.Graph((a, b, {"weight": math.dist(places[a], places[b])}) for a, b in edges)
        shortest.append(dict(networkx.all_pairs_dijkstra(graph)))
    return shortest


def time_imports(options: argparse.Namespace) -> None:
    light = {
        "python": python("-c", "pass"),
        "import vlnkit": python("-c", "import vlnkit"),
        "vlnkit --help": command("--help"),
        "vlnkit score --help": command("score", "--help"),
        "vlnkit check DIR": command("check", options.root),
    }
    compare("A new process, without torch", light, options.repeats)
    heavy = {
        "import lightning": python("-c", "import lightning"),
        "from vlnkit import WPCLAgent": python("-c", "from vlnkit import WPCLAgent"),
        "from vlnkit import InstructionGAN": python("-c", "from vlnkit import InstructionGAN"),
        "vlnkit fit --help": command("fit", "--help"),
    }
    compare("A new process, with torch", heavy, options.repeats)


def time_houses(options: argparse.Namespace) -> None:
    files = sorted(DataRoot(options.root).houses.folder.glob("*_connectivity.json"))
    for chosen in (files[:1], files):
        jobs = {"vlnkit": load_with_vlnkit, "json and networkx": load_with_networkx}
        jobs = {name: lambda load=load, chosen=chosen: load(chosen) for name, load in jobs.items()}
        compare(f"Loading {len(chosen)} of {len(files)} houses", jobs, options.repeats)


def time_splits(options: argparse.Namespace) -> None:
    splits = {
        f"{task.upper()} {split}": lambda task=task, split=split: DataRoot(options.root, task).items(split)
        for task in ("r2r", "reverie")
        for split in ("val_unseen", "train")
    }
    compare("Reading and checking a split, with its houses and boxes", splits, options.repeats)


def write_large_root(source: str, root: Path, episodes: int) -> None:
    """Copy R2R's houses and paths under new names. As in ScaleVLN, a path has one instruction, with token ids."""
    houses = DataRoot(source).houses
    copies = min(MOST_COPIES, math.ceil(episodes / R2R_EPISODES))
    names = [(f"{copy}{name}", name) for copy in range(copies) for name in houses.names()]
    (root / "connectivity").mkdir()
    for new, old in names:
        (root / f"connectivity/{new}_connectivity.json").symlink_to(
            houses.folder.resolve() / f"{old}_connectivity.json"
        )
    views = np.zeros((36, 1), np.float16)
    FeatureStore.write(
        root / "views", ((f"{new}_{at}", views) for new, old in names for at in houses[old].viewpoints), {}
    )

    said = [(item, text) for item in DataRoot(source).annotations("train") for text in item.references]
    with (root / "train.json").open("wb") as file:
        for number in range(episodes):
            copy, (item, text) = number // len(said) % copies, said[number % len(said)]
            record = {"path_id": number, "scan": f"{copy}{item.scan}", "path": item.path, "heading": item.heading}
            record |= {"instructions": [text], "instr_encodings": [[*range(1000, 1006 + text.count(" "))]]}
            file.write((b"," if number else b"[") + msgspec.json.encode(record))
        file.write(b"]")


def train_on(root: Path, episodes: int) -> None:
    """Print the processor's seconds for each thing that a run does with its data, and the memory that it adds."""
    from vlnkit import R2RDataModule

    def megabytes() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000

    before, clock = megabytes(), [time.process_time()]
    data = R2RDataModule(root, "views", train_split="train.json", val_splits=[], batch_size=16)
    data.setup("fit")
    clock.append(time.process_time())
    loader = data.train_dataloader()
    clock.append(time.process_time())
    houses = [house for house in data.scenes.houses.values() if house.distances.size and house.sightlines]
    clock.append(time.process_time())
    batches = sum(1 for _ in islice(loader, 500))
    clock.append(time.process_time())
    reading, building, distances, drawing = np.diff(clock)
    size = (root / "train.json").stat().st_size / 1e6
    row = f"{size:,.0f} | {reading:.1f} | {building:.2f} | {distances:.1f} | {1000 * drawing / batches:.2f}"
    print(f"| {episodes:,} | {len(houses):,} | {row} | {megabytes() - before:,.0f} |", flush=True)


def time_scale(options: argparse.Namespace) -> None:
    import vlnkit.data.modules  # noqa: F401 (once, before the forks)

    columns = "Episodes | Houses | File MB | Read and check s | Loader s | Distances s | Batch of 16 ms | Peak MB"
    print(f"\n| {columns} |\n{'|--:' * 8}|", flush=True)
    for episodes in options.episodes:
        with tempfile.TemporaryDirectory() as folder:
            jobs = {write_large_root: (options.root, Path(folder), episodes), train_on: (Path(folder), episodes)}
            for job, arguments in jobs.items():  # each in a process of its own, which has its own peak of memory
                process = multiprocessing.get_context("fork").Process(target=job, args=arguments)
                process.start()
                process.join()


def main() -> None:
    sections = {"imports": time_imports, "houses": time_houses, "splits": time_splits, "scale": time_scale}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", required=True, help="a data root with connectivity/, R2R/ and REVERIE/")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--episodes", nargs="+", type=int, default=[R2R_EPISODES, 10 * R2R_EPISODES])
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print_machine()
    for name in options.only:
        sections[name](options)


if __name__ == "__main__":
    main()
