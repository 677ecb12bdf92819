"""Fetch datasets from their publishers. Each benchmark comes with the houses' graphs, and what is there is kept."""

import argparse
import shlex
from collections import defaultdict
from pathlib import Path

from vlnkit.download.catalog import BY_HAND, TERMS, datasets
from vlnkit.download.fetching import TIMEOUT, fetch, is_altered, is_missing
from vlnkit.errors import InputError
from vlnkit.tasks.sources import Part, Source
from vlnkit.utils.progress import say


def main(arguments: list[str]) -> None:
    known = datasets()
    options = _options(arguments, list(known))
    root = options.root.expanduser()
    parts = list({part.place: part for name in options.names for part in known.get(name, [])}.values())
    needed: dict[Source, list[Part]] = defaultdict(list)
    for part in parts:
        if is_missing(part, root):
            needed[part.source].append(part)
    if options.list:
        for source in needed:
            print(f"{source.name}\t{source.url}")
        return
    if needed and not options.accept_terms:
        _ask_for_terms()

    problems = []
    for source, wanted in needed.items():
        try:
            fetch(source, wanted, root, options.mirror, options.timeout)
        except InputError as error:
            problems.append(str(error))
    if problems:
        problems.append(
            "Run the command again to fetch only what is still missing. Or save those files in a folder under the "
            "names above, with a browser, and add --mirror FOLDER."
        )
    problems += [_altered(part, root) for part in parts if is_altered(part, root)]
    problems += [BY_HAND[name].format(root=root) for name in options.names if name in BY_HAND]
    if problems:
        raise InputError("\n".join(problems))
    names, folder = ", ".join(options.names), shlex.quote(str(root))
    say(f"{root} {'now' if needed else 'already'} has {names}. `vlnkit check {folder}` lists the recipes that can run.")


def _options(arguments: list[str], known: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="vlnkit download", description=__doc__)
    names = f"{', '.join(known)}; for {', '.join(BY_HAND)} it only says how to get them"
    parser.add_argument("names", nargs="+", type=str.lower, choices=[*known, *BY_HAND], metavar="NAME", help=names)
    parser.add_argument("--root", type=Path, required=True, metavar="DIR", help="the data root to make or add to")
    parser.add_argument("--accept-terms", action="store_true", help=f"accept Matterport3D's terms of use: {TERMS}")
    parser.add_argument("--list", action="store_true", help="only print the name and address of what is missing")
    parser.add_argument("--mirror", metavar="URL", help="an address or a folder that has the files under those names")
    parser.add_argument(
        "--timeout", type=float, default=TIMEOUT, metavar="SECONDS", help="of a server's silence (default: %(default)g)"
    )
    options = parser.parse_args(arguments)
    if not 0 < options.timeout < 1e6:
        parser.error("--timeout must be a positive number of seconds")
    if options.mirror == "":
        parser.error("--mirror is empty")
    return options


def _ask_for_terms() -> None:
    say(f"These files derive from Matterport3D, whose terms allow only non-commercial academic use:\n  {TERMS}")
    try:
        answer = input("Do you accept the terms? [y/N] ")
    except EOFError:
        answer = ""
    if answer.strip().lower() not in ("y", "yes"):
        raise InputError("Nothing was fetched, since the terms were not accepted. In a script, pass --accept-terms.")


def _altered(part: Part, root: Path) -> str:
    what = root / part.place if part.files == 1 else f"A file in {(root / part.place).parent}"
    return f"{what} differs from the published one, and was kept. To replace it, move it away and run this again."
