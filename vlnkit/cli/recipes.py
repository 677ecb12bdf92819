"""List the shipped recipes, or copy one out as a single file to edit."""

import argparse
import shlex
from pathlib import Path

from vlnkit.cli.options import add_overwrite_option
from vlnkit.recipes import recipe_names, recipe_summary, recipe_text
from vlnkit.utils.outputs import check_output
from vlnkit.utils.progress import say
from vlnkit.utils.writing import write_text


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="vlnkit recipes", description=__doc__)
    parser.add_argument("name", nargs="?", help="the recipe to print or copy (default: list them all)")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the recipe to a new file")
    add_overwrite_option(parser)
    options = parser.parse_args(arguments)

    if options.name is None:
        if options.out:
            parser.error("name the recipe to write to --out")
        width = max(map(len, recipe_names()))
        for name in recipe_names():
            print(f"{name:<{width}}  {recipe_summary(name)}")
    elif options.out is None:
        print(recipe_text(options.name), end="")
    else:
        check_output(options.out, options.overwrite)
        write_text(options.out, recipe_text(options.name))
        say(f"Wrote {options.out}. Run it with `vlnkit fit --config {shlex.quote(str(options.out))} --data.root DIR`.")
