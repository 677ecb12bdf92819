"""Time what comes before any work: imports, help, and loading houses and annotations.

python examples/benchmarks/startup.py --root DIR
"""

import argparse
import json
import math
from pathlib import Path

import networkx
from timing import command, compare, print_machine, python

from vlnkit.files import DataRoot
from vlnkit.world import House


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", required=True, help="a data root with connectivity/, R2R/ and REVERIE/")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    root, repeats = options.root, options.repeats
    print_machine()

    light = {
        "python": python("-c", "pass"),
        "import vlnkit": python("-c", "import vlnkit"),
        "vlnkit --help": command("--help"),
        "vlnkit score --help": command("score", "--help"),
    }
    compare("A new process, without torch", light, repeats)
    heavy = {
        "import lightning": python("-c", "import lightning"),
        "from vlnkit import WPCLAgent": python("-c", "from vlnkit import WPCLAgent"),
        "from vlnkit import InstructionGAN": python("-c", "from vlnkit import InstructionGAN"),
        "vlnkit fit --help": command("fit", "--help"),
    }
    compare("A new process, with torch", heavy, repeats)

    files = sorted(DataRoot(root).houses.folder.glob("*_connectivity.json"))
    for chosen in (files[:1], files):
        jobs = {"vlnkit": load_with_vlnkit, "json and networkx": load_with_networkx}
        jobs = {name: lambda load=load, chosen=chosen: load(chosen) for name, load in jobs.items()}
        compare(f"Loading {len(chosen)} of {len(files)} houses", jobs, repeats)

    splits = {
        f"{task.upper()} {split}": lambda task=task, split=split: DataRoot(root, task).items(split)
        for task in ("r2r", "reverie")
        for split in ("val_unseen", "train")
    }
    compare("Reading and checking a split, with its houses and boxes", splits, repeats)


if __name__ == "__main__":
    main()
