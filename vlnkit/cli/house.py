"""Make a house from a YAML or CSV file of positions, headings and links."""

import argparse
from pathlib import Path

from vlnkit.files.plans import read_plan
from vlnkit.files.root import HOUSE_FOLDERS


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="vlnkit house", description=__doc__)
    parser.add_argument("file", type=Path, help="x, y, heading, links and optionally z for each viewpoint")
    parser.add_argument("--root", type=Path, required=True, metavar="DIR", help="the data root to make or add to")
    parser.add_argument("--name", help="the house's name (default: the file's)")
    options = parser.parse_args(arguments)

    house = read_plan(options.file, options.name)
    folders = [options.root / folder for folder in HOUSE_FOLDERS]  # a second folder would hide the one in use
    path = house.save(next(filter(Path.is_dir, folders), folders[0]))
    print(f"Wrote {path}: {len(house)} viewpoints and {house.adjacent.sum() // 2} links.")
