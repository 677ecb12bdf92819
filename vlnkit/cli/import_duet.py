"""``vlnkit import-duet``."""

import argparse
from pathlib import Path

from vlnkit.cli.main import OTHER_COMMANDS
from vlnkit.cli.options import add_overwrite_option
from vlnkit.utils.outputs import check_output
from vlnkit.utils.progress import say


def main(arguments: list[str]) -> None:
    """Write a DUET or ScaleVLN checkpoint as a vlnkit one."""
    parser = argparse.ArgumentParser(prog="vlnkit import-duet", description=OTHER_COMMANDS["import-duet"])
    parser.add_argument("file", type=Path, help="A fine-tuned or pretraining checkpoint.")
    parser.add_argument("--out", type=Path, required=True, help="The checkpoint to write.")
    parser.add_argument("--num-heads", "--num_heads", type=int, help="By default the hidden size / 64.")
    add_overwrite_option(parser)
    options = parser.parse_args(arguments)
    check_output(options.out, options.overwrite, inputs=[options.file])

    from vlnkit.agent.wpcl import WPCLAgent

    WPCLAgent.from_duet(options.file, num_heads=options.num_heads).save(options.out)
    say(f"Wrote {options.out}.")
