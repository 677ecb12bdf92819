"""Set every eighth training house aside, to tune on without looking at val unseen.

python examples/experiments/hold_out.py --root DIR --out tuning
vlnkit fit ... --data.train_split tuning/train.json --data.val_splits [tuning/aside.json]
"""

import argparse
from pathlib import Path

from vlnkit.files import DataRoot
from vlnkit.files.annotations import write_items


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--root", required=True)
    parser.add_argument("--task", default="r2r")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    items = DataRoot(options.root, options.task).annotations("train")
    aside = set(sorted({item.scan for item in items})[2::8])
    write_items(options.out / "train.json", [item for item in items if item.scan not in aside])
    write_items(options.out / "aside.json", [item for item in items if item.scan in aside])


if __name__ == "__main__":
    main()
