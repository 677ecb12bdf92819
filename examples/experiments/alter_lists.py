"""Write the captions' object lists in another form, as a control or a variant of the contrastive loss.

python examples/experiments/alter_lists.py --root DIR --shuffle --out shuffled-lists.json
"""

import argparse

import numpy as np

from vlnkit.files import DataRoot, ObjectLists
from vlnkit.perception.inputs import open_object_lists
from vlnkit.world.geometry import VIEWS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--root", required=True)
    parser.add_argument("--shuffle", action="store_true", help="give each view the list of another in its house")
    parser.add_argument("--drop", type=int, default=0, metavar="N", help="leave out the N commonest names")
    parser.add_argument("--out", required=True)
    options = parser.parse_args()
    root, random, altered = DataRoot(options.root), np.random.default_rng(0), {}
    lists = open_object_lists(root, "captions")
    dropped = {name for name, _ in lists.counts().most_common(options.drop)}
    for scan in root.houses.names():
        viewpoints = root.houses[scan].viewpoints
        views = [sorted({*lists.names(scan, place, view)} - dropped) for place in viewpoints for view in range(VIEWS)]
        if options.shuffle:
            random.shuffle(views)
        altered |= {f"{scan}_{place}": views[VIEWS * row : VIEWS * (row + 1)] for row, place in enumerate(viewpoints)}
    ObjectLists(altered, lists.source | {"shuffled": options.shuffle, "dropped": sorted(dropped)}).save(options.out)


if __name__ == "__main__":
    main()
