"""Time scoring from Python and from the command line, on 100 items and on R2R's whole training split.

python examples/benchmarks/scoring.py --root DIR
"""

import argparse
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from timing import command, compare, print_machine

from vlnkit.disk import write_json
from vlnkit.files import DataRoot
from vlnkit.files.annotations import write_items
from vlnkit.files.predictions import read_trajectories, write_trajectories
from vlnkit.metrics import score_instructions, score_trajectories
from vlnkit.world import Item, Trajectory
from vlnkit.world.episode import episodes_of

STRAY_STEPS = 3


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

    def from_files() -> dict[str, float]:
        fresh = DataRoot(root.path)
        expected = episodes_of(fresh.items(str(split)))
        return score_trajectories(read_trajectories(file, expected), expected, fresh.houses)

    jobs = {
        "Python, in memory": lambda: score_trajectories(walks, episodes, root.houses),
        "Python, from files": from_files,
        "vlnkit score": command("score", file, "--root", root.path, "--split", split),
    }
    compare(f"{len(walks):,} trajectories", jobs, repeats)


def score_with_pycocoevalcap(sentences: list[str], references: list[list[str]]) -> float:
    """Compute BLEU, ROUGE-L and CIDEr behind the Java tokenizer, and give CIDEr."""

    def tokens(groups: list[list[str]]) -> dict[int, list[str]]:
        # A carriage return would shift every later line of the tokenizer's output.
        captions = [[{"caption": text.replace("\r", " ")} for text in group] for group in groups]
        return PTBTokenizer().tokenize(dict(enumerate(captions)))

    expected, written = tokens(references), tokens([[sentence] for sentence in sentences])
    Bleu(4).compute_score(expected, written, verbose=0)
    Rouge().compute_score(expected, written)
    return Cider().compute_score(expected, written)[0]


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
        jobs["pycocoevalcap with Java, from Python"] = lambda: score_with_pycocoevalcap(sentences, references)
    compare(f"{len(items):,} instructions", jobs, repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", required=True, help="a data root with connectivity/ and R2R/")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print_machine()
    root = DataRoot(options.root)
    items = root.items("train")
    with tempfile.TemporaryDirectory() as folder:
        for benchmark in (time_trajectories, time_instructions):
            for chosen in (items[:100], items):
                benchmark(root, chosen, Path(folder), options.repeats)


if __name__ == "__main__":
    main()
