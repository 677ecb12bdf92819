"""Options and output that the plain commands share."""

import argparse
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

from vlnkit.files.root import DataRoot
from vlnkit.world.episode import Task

COUNTS = ("episodes", "pre_explored")


def split_parser(command: str, description: str | None, file_help: str) -> argparse.ArgumentParser:
    """Make a parser for a command that reads a file of answers to a split."""
    parser = argparse.ArgumentParser(prog=f"vlnkit {command}", description=description)
    parser.add_argument("file", type=Path, help=file_help)
    parser.add_argument("--root", required=True, metavar="DIR", help="the data root")
    parser.add_argument("--task", type=str.lower, choices=get_args(Task), default="r2r", help="default: %(default)s")
    parser.add_argument("--split", help="a split or an annotation file (default: val_unseen, or val_unseen_house)")
    parser.add_argument("--version", type=int, choices=(1, 2), default=1, help="REVERIE's data version (default: 1)")
    parser.add_argument("--partial", action="store_true", help="accept a file that covers only part of the split")
    return parser


def scoring_parser(command: str, description: str | None, file_help: str) -> argparse.ArgumentParser:
    """Make a parser for a command that scores a file against a split."""
    parser = split_parser(command, description, file_help)
    parser.add_argument("--json", action="store_true", help="print the scores as one JSON object")
    return parser


def root_and_split(options: argparse.Namespace) -> tuple[DataRoot, str]:
    """Give what a scoring command was asked to score against. By default that is the unseen validation houses."""
    split = options.split or ("val_unseen_house" if options.task == "soon" else "val_unseen")
    return DataRoot(options.root, options.task, options.version), split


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
        print(f"{name} {value:>{18 - len(name)}.{0 if name in COUNTS else decimals}f}")
