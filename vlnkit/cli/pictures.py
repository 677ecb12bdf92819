"""What the commands that read pictures share."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vlnkit.cli.options import add_device_options
from vlnkit.errors import InputError
from vlnkit.files.root import DataRoot
from vlnkit.world.geometry import VIEW_SIZE

if TYPE_CHECKING:
    from vlnkit.perception.jobs import Job

JOB_OPTIONS = "houses view_size batch_size devices accelerator"


def count(text: str) -> int:
    """Read a whole number above zero."""
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def add_job_options(group: Any, batch_size: int) -> None:
    """Add the options that choose the houses and the hardware."""
    group.add_argument("--houses", nargs="+", default=(), metavar="NAME", help="default: all that have pictures")
    group.add_argument(
        "--view-size", nargs=2, type=count, default=VIEW_SIZE, metavar=("WIDTH", "HEIGHT"), help="default: 640 480"
    )
    group.add_argument("--batch-size", type=count, default=batch_size, metavar="N", help="default: %(default)s views")
    add_device_options(group)


def refuse_unread(parser: argparse.ArgumentParser, options: argparse.Namespace, names: str, needed: str) -> None:
    """Stop if one of some options was given, since without ``needed`` it would do nothing."""
    for name in names.split():
        if getattr(options, name) != parser.get_default(name):
            parser.error(f"--{name.replace('_', '-')} applies only with {needed}")


def find_pictures(root: DataRoot, name: str) -> Path:
    """Find the folder of pictures that the user named."""
    advice = "Name the folder that has a folder of pictures for each house."
    folder = root.locate("the pictures", name, advice)
    if not folder.is_dir():
        raise InputError(f"{folder} is a file. {advice}")
    return folder


def plan_job(options: argparse.Namespace, root: DataRoot) -> "Job":
    """Find the pictures and their houses."""
    folder, houses = find_pictures(root, options.source), root.houses

    from vlnkit.perception.jobs import Job

    hardware = {"devices": options.devices, "accelerator": options.accelerator}
    return Job.over(folder, houses, options.houses, tuple(options.view_size), **hardware)
