"""The ``vlnkit`` command. It imports a subcommand only to run it, so that help and scoring never load torch."""

import argparse
import gc
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module

from vlnkit.errors import InputError
from vlnkit.utils.garbage_collection import in_bulk

TRAINER_COMMANDS = {
    "fit": "Train a follower or a speaker from a recipe.",
    "validate": "Score a checkpoint on the validation splits.",
    "test": "Score a checkpoint on a test split that has answers.",
    "predict": "Write a leaderboard file, or a speaker's instructions.",
}
OTHER_COMMANDS = {
    "demo": "Train and score both models on generated houses, offline.",
    "download": "Fetch a benchmark's files from their publishers.",
    "check": "List what a data folder holds, which recipes it can run, and its problems.",
    "recipes": "List the shipped recipes, or copy one out for editing.",
    "score": "Score any program's trajectories, or compare two files.",
    "score-instructions": "Score generated instructions.",
    "show": "Draw trajectories in one HTML file.",
    "table": "Set runs side by side, as Markdown, LaTeX or CSV.",
    "evaluate": "Run a policy, such as a prompted language model, over a split.",
    "export": "Turn a checkpoint into a folder to share.",
    "mattersim": "Write MatterSim.py, which stands in for the compiled simulator.",
    "augment": "Make training data: sample paths, describe them with a speaker, and filter them.",
    "house": "Make a house from a YAML or CSV file of positions, headings and links.",
    "features": "Make a feature store from panoramas, captions or a feature file.",
    "objects": "Make object lists from panoramas or captions.",
    "follow": "Follow one typed instruction, and draw the route.",
    "import-duet": "Turn a DUET or ScaleVLN checkpoint into a vlnkit one.",
}


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. A fault that the user can mend ends it with a message and no traceback."""
    command, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command == "--version":
        print(f"vlnkit {import_module('importlib.metadata').version('vlnkit')}")
        return
    _parser().parse_args([command])
    usual_format = warnings.formatwarning
    warnings.formatwarning = lambda message, *_, **__: f"vlnkit {command}: warning: {message}\n"
    try:
        if command in TRAINER_COMMANDS:
            with in_bulk():
                trainer = import_module("vlnkit.cli.trainer")
                if arguments is None:  # the process is ours, so its libraries need never be searched for garbage
                    gc.freeze()
            trainer.main(command, rest)
        else:
            import_module(f"vlnkit.cli.{command.replace('-', '_')}").main(rest)
    except (InputError, OSError) as error:
        print(f"vlnkit {command}: error: {error}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        warnings.formatwarning = usual_format


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="vlnkit",
        description="Vision-and-language navigation with PyTorch Lightning.",
        epilog="`vlnkit COMMAND --help` lists a command's options. `vlnkit --version` gives the release.",
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, summary in (TRAINER_COMMANDS | OTHER_COMMANDS).items():
        commands.add_parser(name, help=summary)
    return parser
