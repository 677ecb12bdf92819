"""Let a trained agent follow a typed instruction. Print its route, and draw it."""

import argparse
import math
import re
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vlnkit import viz
from vlnkit.cli.options import add_overwrite_option
from vlnkit.cli.trained import model_parser, open_model, parse_with_settings
from vlnkit.errors import InputError, some
from vlnkit.tasks import get_task, task_names
from vlnkit.utils.outputs import check_output, remember_output
from vlnkit.utils.progress import say
from vlnkit.utils.writing import atomic
from vlnkit.world.house import House, Houses

if TYPE_CHECKING:
    from vlnkit.agent.follower import Follower
    from vlnkit.data.base import VLNDataModule
    from vlnkit.training.saved import Saved

LABEL = re.compile(r"(?![0-9a-f]{12}).{1,20}")  # hexadecimal ids and long names would cover the map
FORMATS = (".svg", ".png", ".pdf")


def main(arguments: list[str]) -> None:
    parser = model_parser("follow", __doc__, "follower")
    parser.add_argument("instruction", help="what to do, in quotes")
    parser.add_argument("--start", required=True, metavar="VIEWPOINT", help="where to begin")
    parser.add_argument("--heading", type=float, default=0.0, metavar="DEGREES", help="clockwise from +y (default: 0)")
    parser.add_argument("--root", metavar="DIR", help="the data root (default: that of training)")
    parser.add_argument("--house", help="default: the one that has the start")
    parser.add_argument("--view-features", metavar="STORE", help="default: the name used in training")
    parser.add_argument("--object-features", metavar="STORE", help="likewise, for an agent that chooses objects")
    parser.add_argument("--out", type=Path, default=Path("route.svg"), metavar="FILE", help="default: %(default)s")
    add_overwrite_option(parser)
    options = parse_with_settings(parser, arguments)
    if not math.isfinite(options.heading) or options.out.suffix.lower() not in FORMATS or options.out.is_dir():
        parser.error("--heading must be a number, and --out an .svg, .png or .pdf file")
    check_output(options.out, options.overwrite, inputs=[options.checkpoint], command="follow")

    from vlnkit.agent.follower import Follower
    from vlnkit.utils.precision import default_device

    saved, agent = open_model(options, Follower)
    data = _data(saved, agent.to(default_device()), options)
    house, scenes = _house(data.files.houses, options.house, options.start), data.scenes_for(agent)
    task = data.task if data.parts == [data] else None  # a mix leaves it to the agent
    walk = agent.follow(options.instruction, scenes, house.name, options.start, math.radians(options.heading), task)

    print(" -> ".join(walk.viewpoints))
    places = house.positions[house.rows(walk.viewpoints, "The route")]
    print(f"Walked {sum(np.linalg.norm(there - here) for here, there in pairwise(places)):.1f} m.")
    if walk.object_id is not None:
        print(f"Chose object {walk.object_id}.")
    labels = {name: name for name in house.viewpoints if LABEL.fullmatch(name)}
    figure = viz.plot_trajectory(
        house, walked=walk.viewpoints, title=options.instruction, labels=labels, margin=math.inf
    )
    with atomic(options.out) as staged:
        figure.savefig(staged, dpi=200)
    remember_output(options.out, "follow")
    say(f"Drew the route in {options.out}.")


def _house(houses: Houses, name: str | None, start: str) -> House:
    searched = [houses[one] for one in ([name] if name else houses.names())]
    found = [house for house in searched if start in house.viewpoints]
    if len(found) > 1:
        raise InputError(f"{start} is in the houses {some(house.name for house in found)}. Choose one with --house.")
    if not found:
        known = some((viewpoint for house in searched for viewpoint in house.viewpoints), 10)
        raise InputError(f"There is no viewpoint {start} in {name or houses.folder}. Start at one of: {known}.")
    return found[0]


def _data(saved: "Saved", agent: "Follower", options: argparse.Namespace) -> "VLNDataModule":
    given = {key: value for key in ("root", "view_features", "object_features") if (value := getattr(options, key))}
    # For a model that names no task. No annotations are read, so any will do that has objects if the agent has.
    task = next(name for name in task_names() if get_task(name).chooses_objects == bool(agent.object_feature_size))
    data_class, arguments = saved.data_arguments(given | options.data_settings, options.data, task)
    if not (saved.stamp.data or "view_features" in arguments):
        raise InputError(f"{saved.name} does not say where its data is. Give --view-features.")
    arguments.pop("object_lists", None)  # only training reads them
    return data_class(**arguments)
