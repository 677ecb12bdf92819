"""Four episodes in the drawn flat, whose far room is upstairs, and two runs that were scored by hand."""

import json
import re

from tests.world.drawn import PLACES, connectivity, save
from vlnkit.cli.main import main

UPSTAIRS = PLACES | {"c": (0, 8, 3), "f": (2, 8, 3)}  # the stairs from b to c are 5 m long
TEXTS = ["Climb the stairs and stop.", "Go up the stairs, then wait.", "Walk past the sofa.", "Stop at the stairs."]
DECISIONS = [
    {"viewpoint": "a", "stop": 0.1, "moves": {"b": 0.2, "e": 0.7}},
    {"viewpoint": "e", "stop": 0.005, "moves": {"b": 0.995}},
    {"viewpoint": "b", "stop": 0.25, "moves": {"c": 0.75}},
    {"viewpoint": "c", "stop": 0.6, "moves": {"f": 0.4}},
]
OURS = {"1_0": "aebc", "1_1": "abc", "1_2": "abcb", "1_3": "ae"}  # SPL 9/13, 1, 0 and 0
THEIRS = {"1_0": "ab", "1_1": "abc", "1_2": "abcf"}  # SPL 0, 1 and 9/11


def write_root(root, texts=TEXTS, path_id=1, caption="view {view} from {viewpoint}"):
    save(root / "connectivity/flat_connectivity.json", connectivity(UPSTAIRS))
    item = {"path_id": path_id, "scan": "flat", "path": list("abc"), "heading": 0, "instructions": texts}
    save(root / "R2R/R2R_val_unseen.json", [item])
    save(root / "R2R/R2R_test.json", [item | {"path": ["a"]}])
    captions = {
        viewpoint: {view: {"global_cap": caption.format(view=view, viewpoint=viewpoint)} for view in range(36)}
        for viewpoint in UPSTAIRS
    }
    save(root / "captions/flat.json", captions)
    return root


def write_walks(path, walks, **first):
    """``first`` goes into the first entry."""
    entries = [{"instr_id": name, "trajectory": [[step, 0, 0] for step in walk]} for name, walk in walks.items()]
    return save(path, [entries[0] | first, *entries[1:]])


def show(root, *arguments):
    """Run the command, and give the page's path."""
    main(["show", "--root", str(root), "--out", str(root / "report.html"), *map(str, arguments)])
    return root / "report.html"


def saved(report, folder):
    report.save(folder / "report.html")
    return folder / "report.html"


def data_of(page):
    return json.loads(re.search('type="application/json">(.*?)</script>', page.read_text(encoding="utf-8"))[1])
