"""Make a house from a YAML or CSV file of positions, headings and links."""

import argparse
from pathlib import Path

from vlnkit.files.plans import read_plan


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="vlnkit house", description=__doc__)
    parser.add_argument("file", type=Path, help="x, y, heading, links and optionally z for each viewpoint")
    parser.add_argument("--root", type=Path, required=True, metavar="DIR", help="the data root to make or add to")
    parser.add_argument("--name", help="the house's name (default: the file's)")
    options = parser.parse_args(arguments)

    house = read_plan(options.file, options.name)
    in_duet = options.root / "R2R" / "connectivity"  # a second folder would hide this one
    path = house.save(in_duet if in_duet.is_dir() else options.root / "connectivity")
    print(f"Wrote {path}: {len(house)} viewpoints and {house.adjacent.sum() // 2} links.")
