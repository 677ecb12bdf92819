"""Options and output that the plain commands share."""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vlnkit.errors import InputError
from vlnkit.files.root import DataRoot
from vlnkit.tasks import DEFAULT_TASK, Task, get_task, register, task_names
from vlnkit.utils.class_paths import find_class

COUNTS = ("episodes", "pre_explored", "unanswered")


def task_name(text: str) -> str:
    """Read a task's name, or the dotted name of a ``Task`` subclass, which is then imported and registered."""
    if "." not in text:
        try:
            return get_task(text.lower()).name
        except InputError as error:
            raise argparse.ArgumentTypeError(str(error)) from None
    if (kind := find_class(text, Task)) is None:
        raise argparse.ArgumentTypeError(f"{text} cannot be imported from here as a Task.")
    return register(kind).name


def add_task_option(parser: Any, default: str | None = DEFAULT_TASK) -> None:
    """Add the option that names a task."""
    names = f"{', '.join(task_names(installed=False))}, an installed package's, or your own as module.Class"
    parser.add_argument(
        "--task", type=task_name, default=default, help=names + (" (default: %(default)s)" if default else "")
    )


def add_split_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that say which episodes a command is about."""
    parser.add_argument("--root", required=True, metavar="DIR", help="the data root")
    add_task_option(parser)
    parser.add_argument("--split", help="a split or an annotation file (default: the task's unseen validation split)")
    parser.add_argument("--version", type=int, default=1, help="REVERIE's data version: 1 (the default) or 2")
    parser.add_argument("--languages", nargs="+", default=(), metavar="TAG", help="such as en or hi-IN (default: all)")


def add_partial_option(parser: argparse.ArgumentParser) -> None:
    """Add the option that accepts a file of answers whose ids are not exactly the split's."""
    parser.add_argument("--partial", action="store_true", help="use the episodes that the file and the split share")


def split_parser(command: str, description: str | None, file_help: str) -> argparse.ArgumentParser:
    """Make a parser for a command that reads a file of answers to a split."""
    parser = argparse.ArgumentParser(prog=f"vlnkit {command}", description=description)
    parser.add_argument("file", type=Path, help=file_help)
    add_split_options(parser)
    add_partial_option(parser)
    return parser


def scoring_parser(command: str, description: str | None, file_help: str) -> argparse.ArgumentParser:
    """Make a parser for a command that scores a file against a split."""
    parser = split_parser(command, description, file_help)
    parser.add_argument("--json", action="store_true", help="print the scores as one JSON object")
    return parser


def root_and_split(options: argparse.Namespace) -> tuple[DataRoot, str]:
    """Give what a scoring command was asked to score against. By default that is the unseen validation houses."""
    root = DataRoot(options.root, options.task, options.version, options.languages)
    return root, options.split or root.rules.val_splits[-1]


def source_parser(command: str, description: str | None, source_help: str) -> argparse.ArgumentParser:
    """Make a parser for a command that makes a model's inputs, by default from the root's captions."""
    parser = argparse.ArgumentParser(prog=f"vlnkit {command}", description=description)
    parser.add_argument("source", nargs="?", default="captions", help=f"{source_help} (default: %(default)s)")
    parser.add_argument("--root", default=".", metavar="DIR", help="a data root in which to look for the source")
    return parser


def add_overwrite_option(parser: Any) -> None:
    """Add the option with which every command that writes may replace what is there."""
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


def add_device_options(group: Any) -> None:
    """Add the options that share a long job among devices."""
    group.add_argument("--devices", type=int, metavar="N", help="GPUs (default: all), or processes on a CPU")
    group.add_argument("--accelerator", choices=("cpu", "cuda"), help="default: the GPU if there is one")


def print_scores(scores: Mapping[str, float], as_json: bool, decimals: int) -> None:
    """Print scores in full as JSON, or rounded, one to a line."""
    if as_json:
        print(json.dumps(scores))
        return
    for name, value in scores.items():
        places = 0 if name.endswith(COUNTS) else decimals
        print(f"{name} {value:>{max(0, 18 - len(name))}.{places}f}")
