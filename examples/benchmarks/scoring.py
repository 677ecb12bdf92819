"""Time scoring from Python and from the command line, on val unseen, on R2R's training split and on ten times that.

python examples/benchmarks/scoring.py --root DIR
"""

import argparse
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from timing import command, compare, print_machine, python

from vlnkit.files import DataRoot
from vlnkit.files.annotations import write_items
from vlnkit.files.predictions import write_trajectories
from vlnkit.metrics import score_instructions, score_trajectories
from vlnkit.utils.writing import write_json
from vlnkit.world import Item, Trajectory
from vlnkit.world.episode import episodes_of

STRAY_STEPS = 3
PYCOCOEVALCAP = """
import json, sys
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

def tokens(groups):  # a carriage return would shift every later line of the tokenizer's output
    captions = {key: [{"caption": " ".join(text.split())} for text in texts] for key, texts in groups}
    return PTBTokenizer().tokenize(captions)

sentences, items = (json.load(open(file)) for file in sys.argv[1:])
written = tokens((key, [sentence]) for key, sentence in sentences.items())
expected = tokens((str(item["path_id"]), item["instructions"]) for item in items)
print([scorer.compute_score(expected, written)[0] for scorer in (Bleu(4), Rouge(), Cider())])
"""


def time_trajectories(root: DataRoot, items: list[Item], folder: Path, repeats: int) -> None:
    """Score walks that follow each path and then stray from it."""
    random, episodes, walks = np.random.default_rng(0), episodes_of(items), []
    for episode in episodes:
        path = list(episode.item.path)
        for _ in range(STRAY_STEPS):
            candidates = root.houses[episode.item.scan].candidates(path[-1])
            path.append(candidates[random.integers(len(candidates))].viewpoint)
        walks.append(Trajectory(episode.instr_id, path))
    file, split = folder / "walks.json", folder / "paths.json"
    write_trajectories(file, walks, episodes, root.houses)
    write_items(split, items)

    jobs = {
        "Python, in memory": lambda: score_trajectories(walks, episodes, root.houses),
        "vlnkit score": command("score", file, "--root", root.path, "--split", split),
        "vlnkit score A B": command("score", file, file, "--root", root.path, "--split", split),
    }
    compare(f"{len(walks):,} trajectories", jobs, repeats, warm_up=False)


def time_instructions(root: DataRoot, items: list[Item], folder: Path, repeats: int) -> None:
    """Score each item's first instruction against its others."""
    sentences, references = [item.references[0] for item in items], [item.references[1:] for item in items]
    file, split = folder / "sentences.json", folder / "references.json"
    write_json(file, {item.id: item.references[0] for item in items})
    write_items(split, [replace(item, instructions=item.instructions[1:]) for item in items])
    jobs = {
        "Python": lambda: score_instructions(sentences, references),
        "vlnkit score-instructions": command("score-instructions", file, "--root", root.path, "--split", split),
    }
    if shutil.which("java"):
        jobs["pycocoevalcap with Java, whole process"] = python("-c", PYCOCOEVALCAP, file, split)
    compare(f"{len(items):,} instructions", jobs, repeats, warm_up=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", required=True, help="a data root with connectivity/ and R2R/")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print_machine()
    root = DataRoot(options.root)
    items = root.items("train")
    tenfold = [replace(item, id=f"{item.id}x{copy}") for copy in range(10) for item in items]
    with tempfile.TemporaryDirectory() as folder:
        for benchmark in (time_trajectories, time_instructions):
            for chosen in (root.items("val_unseen"), items, tenfold):
                benchmark(root, chosen, Path(folder), options.repeats)


if __name__ == "__main__":
    main()
