"""Write MatterSim.py, which stands in for the compiled Matterport3D simulator in code that does not render."""

import argparse
import shlex
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.resources import files
from pathlib import Path

from vlnkit.cli.options import add_overwrite_option
from vlnkit.errors import InputError
from vlnkit.utils.outputs import check_output, remember_output
from vlnkit.utils.progress import say
from vlnkit.utils.writing import write_text


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="vlnkit mattersim", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR", help="a folder from which the other code imports")
    add_overwrite_option(parser)
    options = parser.parse_args(arguments)

    folder = options.folder.expanduser()
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name the folder in which to write MatterSim.py.")
    for compiled in folder.glob(f"MatterSim*{EXTENSION_SUFFIXES[-1]}"):
        raise InputError(f"Python would import {compiled} before MatterSim.py. Move it away, or choose another folder.")
    out, source = folder / "MatterSim.py", files("vlnkit").joinpath("mattersim.py").read_bytes()
    if not (out.is_file() and out.read_bytes() == source):
        check_output(out, options.overwrite, command="mattersim")
        write_text(out, source.decode())
    remember_output(out, "mattersim")
    say(f"Wrote {out}. Code in other folders finds it after `export PYTHONPATH={shlex.quote(str(folder.resolve()))}`.")
