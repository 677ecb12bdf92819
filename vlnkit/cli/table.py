"""Set runs side by side as Markdown, LaTeX or CSV, with seeds averaged and intervals against a baseline."""

import argparse
import codecs
import sys
from pathlib import Path
from typing import get_args

from vlnkit.cli.options import add_overwrite_option, add_partial_option, add_split_options, root_and_split
from vlnkit.cli.run_names import names_of, printable
from vlnkit.errors import InputError
from vlnkit.files.annotations import require_answers
from vlnkit.files.predictions import read_trajectories
from vlnkit.metrics.breakdowns import BREAKDOWNS
from vlnkit.metrics.table_formats import Format, format_table
from vlnkit.metrics.tables import episode_table, score_table
from vlnkit.tasks import SplLength
from vlnkit.utils.outputs import check_output, remember_output
from vlnkit.utils.progress import say
from vlnkit.utils.reading import is_record_file
from vlnkit.utils.writing import write_text

SUFFIXES = {".tex": "latex", ".csv": "csv"}


def main(arguments: list[str]) -> None:
    options = _parse(arguments)
    files = _files(options)
    root, split = root_and_split(options)
    if options.out:
        inputs = [root.split_file(split), *(file for seeds in files.values() for file in seeds)]
        check_output(options.out, options.overwrite, inputs=inputs, command="table")
    episodes = root.episodes(split)
    require_answers([episode.item for episode in episodes], split)
    runs = {
        name: [read_trajectories(file, episodes, options.partial) for file in seeds] for name, seeds in files.items()
    }
    shared = {"scores": options.scores, "spl_length": options.spl_length, "partial": options.partial}
    if options.episodes:
        records = episode_table(runs, episodes, root.houses, **shared)
    else:
        grouping = {"by": options.by, "edges": options.edges, "baseline": _baseline(options.baseline, files)}
        records = score_table(runs, episodes, root.houses, **shared, **grouping, seed=options.seed)
    text = format_table(records, options.format, options.decimals)
    if not options.out:
        sys.stdout.write(text)
        return
    # Without a byte order mark, Excel does not read a CSV file as UTF-8.
    mark = codecs.BOM_UTF8.decode() if options.format == "csv" and not text.isascii() else ""
    write_text(options.out, mark + text)
    remember_output(options.out, "table")
    say(f"Wrote {options.out}.")


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="vlnkit table", description=__doc__)
    parser.add_argument("files", nargs="*", default=[], type=Path, metavar="FILE", help="trajectories, a row for each")
    parser.add_argument(
        "--run",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "FILE"),
        help="a named row, with a file for each seed; may be repeated",
    )
    add_split_options(parser)
    add_partial_option(parser)
    parser.add_argument("--spl-length", choices=get_args(SplLength), default="shortest", help="as in `vlnkit score`")
    parser.add_argument("--scores", nargs="+", type=str.lower, metavar="NAME", help="default: all that the task has")
    parser.add_argument("--baseline", metavar="RUN", help="the name or file of the row to compare the others with")
    parser.add_argument("--seed", type=int, default=0, help="of the bootstrap (default: 0)")
    parser.add_argument("--by", type=lambda name: name.replace("-", "_"), choices=BREAKDOWNS, help="break scores down")
    parser.add_argument("--edges", nargs="+", type=float, metavar="N", help="of --by's ranges (default: the quartiles)")
    parser.add_argument("--episodes", action="store_true", help="give a CSV row for each episode of each file")
    parser.add_argument("--format", choices=get_args(Format), help="default: by the name after --out, or markdown")
    parser.add_argument("--decimals", type=int, metavar="N", help="in Markdown and LaTeX (default: 1)")
    parser.add_argument("--out", type=lambda name: Path(name).expanduser(), metavar="FILE", help="default: print it")
    add_overwrite_option(parser)
    options = parser.parse_intermixed_args(arguments)

    usual = "csv" if options.episodes else "markdown"
    options.format = options.format or SUFFIXES.get(options.out.suffix.lower() if options.out else "", usual)
    if not (options.files or options.run):
        parser.error("name at least one file")
    if any(len(run) < 2 for run in options.run):
        parser.error("--run takes a name, and then one or more files")
    if options.episodes and (options.format != "csv" or options.by or options.edges or options.baseline):
        parser.error("--episodes writes CSV, and does not go with --by, --edges or --baseline")
    if options.format == "csv" and options.decimals is not None:
        parser.error("CSV is not rounded, so it does not go with --decimals")
    options.decimals = 1 if options.decimals is None else options.decimals
    return options


def _files(options: argparse.Namespace) -> dict[str, list[Path]]:
    """Give each row's files: first those that stand alone, then the named ones."""
    rows = [(name, [file]) for name, file in zip(names_of(options.files), options.files, strict=True)]
    for name, *seeds in options.run:
        if is_record_file(name):
            raise InputError(f"--run takes a name before its files, but {name} is a file's. Put a name first.")
        names_of([Path(file) for file in seeds])  # a file given twice would shrink the deviation
        rows.append((printable(name), [Path(file) for file in seeds]))
    names = [name for name, _ in rows]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"Two rows are named {repeated[0]}. Give all seeds of a run after one --run.")
    return dict(rows)


def _baseline(given: str | None, files: dict[str, list[Path]]) -> str | None:
    if given is None or given in files:
        return given
    rows = {seeds[0].resolve(): name for name, seeds in files.items() if len(seeds) == 1}
    return rows.get(Path(given).resolve(), given)
