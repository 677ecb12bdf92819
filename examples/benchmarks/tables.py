"""Time `vlnkit table` on 12 files (4 runs of 3 seeds), for the unseen splits of R2R and of the far larger R4R.

PYTHONPATH=. python examples/benchmarks/tables.py --root DIR
"""

import argparse
import random
import tempfile
from pathlib import Path

from timing import command, compare, print_machine

from vlnkit.files import DataRoot
from vlnkit.files.predictions import write_trajectories
from vlnkit.world import Trajectory

RUNS, SEEDS = 4, 3
TABLES = {
    "means": [],
    "with intervals": ["--baseline", "run0"],
    "with intervals, by house": ["--baseline", "run0", "--by", "house"],
    "a row for each episode": ["--episodes"],
}


def write_runs(root: DataRoot, folder: Path) -> list[object]:
    """Write walks that stop at a random point of the annotated path, and give the arguments that name them."""
    episodes, draws, arguments = root.episodes("val_unseen"), random.Random(0), []
    for run in range(RUNS):
        files = [folder / f"{run}-{seed}.json" for seed in range(SEEDS)]
        for file in files:
            walks = [Trajectory(one.instr_id, [*one.item.path[: draws.randint(3, 20)]]) for one in episodes]
            write_trajectories(file, walks, episodes, root.houses)
        arguments += ["--run", f"run{run}", *files]
    return arguments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", required=True)
    parser.add_argument("--tasks", nargs="+", default=["r2r", "r4r"])
    options = parser.parse_args()
    print_machine()
    for task in options.tasks:
        with tempfile.TemporaryDirectory() as folder:
            root = DataRoot(options.root, task)
            table = ["table", *write_runs(root, Path(folder)), "--root", options.root, "--task", task]
            title = f"{RUNS * SEEDS} files of {len(root.episodes('val_unseen')):,} {root.rules.title} episodes"
            compare(title, {name: command(*table, *more) for name, more in TABLES.items()}, repeats=1, warm_up=False)


if __name__ == "__main__":
    main()
