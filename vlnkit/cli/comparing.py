"""What the two scoring commands share when they compare files."""

import argparse
import json
from collections.abc import Collection, Iterable
from pathlib import Path

from vlnkit.errors import InputError
from vlnkit.metrics.comparison import Comparison
from vlnkit.utils.progress import say


def parse_sides(parser: argparse.ArgumentParser, arguments: list[str]) -> argparse.Namespace:
    """Parse a scoring command. Its files are the lists ``a`` and ``b``, and ``b`` is empty if there is just one."""
    parser.add_argument("other", nargs="*", default=[], type=Path, help="a second file, to compare with the first")
    parser.add_argument(
        "--against", nargs="+", type=Path, metavar="FILE", help="compare several runs: A1 A2 ... --against B1 B2 ..."
    )
    parser.add_argument("--seed", type=int, default=0, help="of the comparison's bootstrap (default: 0)")
    options = parser.parse_intermixed_args(arguments)
    if len(options.other) > 1 and not options.against:
        parser.error("give one file or two, or put --against before the second side's files")
    if options.seed < 0:
        parser.error("--seed cannot be negative")
    options.a, options.b = [options.file], options.against or options.other
    options.a += options.other if options.against else []
    return options


def common_ids(runs: Iterable[Collection[str]]) -> set[str]:
    """Give the ids that every file has, which under --partial may be fewer than each has."""
    found = [set(run) for run in runs]
    common, every = set.intersection(*found), set.union(*found)
    if not common:
        raise InputError("The files have no id in common, so they cannot be compared.")
    if common != every:
        say(f"Comparing the {len(common):,} of {len(every):,} ids that every file has.")
    return common


def print_comparison(comparison: Comparison, options: argparse.Namespace, decimals: int) -> None:
    """Print one flat JSON object, or the sides' files and a table."""
    if options.json:
        print(json.dumps(comparison.flat()))
        return
    for name, files in (("A", options.a), ("B", options.b)):
        print(f"{name}: {', '.join(map(str, files))}")
    print(comparison.table(decimals))
