"""Make a house from a YAML or CSV file of positions, headings and links."""

import argparse
from pathlib import Path

from vlnkit.cli.options import add_overwrite_option
from vlnkit.files.plans import read_plan
from vlnkit.files.root import HOUSE_FOLDERS
from vlnkit.utils.outputs import check_output, remember_output
from vlnkit.world.house import SUFFIX


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="vlnkit house", description=__doc__)
    parser.add_argument("file", type=Path, help="x, y, heading, links and optionally z for each viewpoint")
    parser.add_argument("--root", type=Path, required=True, metavar="DIR", help="the data root to make or add to")
    parser.add_argument("--name", help="the house's name (default: the file's)")
    add_overwrite_option(parser)
    options = parser.parse_args(arguments)

    house = read_plan(options.file, options.name)
    folders = [
        options.root.expanduser() / folder for folder in HOUSE_FOLDERS
    ]  # a second folder would hide the one in use
    path = next(filter(Path.is_dir, folders), folders[0]) / f"{house.name}{SUFFIX}"
    command = f"house {options.file.resolve()}"  # an edited plan may replace its own house, and no other
    check_output(path, options.overwrite, command=command)
    house.save(path.parent)
    remember_output(path, command)
    print(f"Wrote {path}: {len(house)} viewpoints and {house.adjacent.sum() // 2} links.")
