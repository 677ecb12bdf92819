"""Let a trained agent follow a typed instruction. Print its route, and draw it."""

import argparse
import math
import re
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vlnkit import viz
from vlnkit.errors import InputError, some
from vlnkit.files.root import DataRoot
from vlnkit.utils.progress import say
from vlnkit.utils.writing import atomic
from vlnkit.world.house import House, Houses

if TYPE_CHECKING:
    from vlnkit.agent.navigator import Navigator
    from vlnkit.data.scenes import Scenes

LABEL = re.compile(r"(?![0-9a-f]{12}).{1,20}")  # hexadecimal ids and long names would cover the map
FORMATS = (".svg", ".png", ".pdf")


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="vlnkit follow", description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="a follower's checkpoint")
    parser.add_argument("instruction", help="what to do, in quotes")
    parser.add_argument("--start", required=True, metavar="VIEWPOINT", help="where to begin")
    parser.add_argument("--heading", type=float, default=0.0, metavar="DEGREES", help="clockwise from +y (default: 0)")
    parser.add_argument("--root", metavar="DIR", help="the data root (default: that of training)")
    parser.add_argument("--house", help="default: the one that has the start")
    parser.add_argument("--view-features", metavar="STORE", help="default: the name used in training")
    parser.add_argument("--object-features", metavar="STORE", help="likewise, for an agent that chooses objects")
    parser.add_argument("--out", type=Path, default=Path("route.svg"), metavar="FILE", help="default: %(default)s")
    options = parser.parse_args(arguments)
    if not math.isfinite(options.heading) or options.out.suffix.lower() not in FORMATS or options.out.is_dir():
        parser.error("--heading must be a number, and --out an .svg, .png or .pdf file")

    from vlnkit.agent.navigator import Navigator
    from vlnkit.cli.trained import load_trained

    agent, _, data = load_trained(options.checkpoint, Navigator)
    data |= {key: value for key in ("root", "view_features", "object_features") if (value := getattr(options, key))}
    if needed := [f"--{key.replace('_', '-')}" for key in ("root", "view_features") if not data.get(key)]:
        raise InputError(f"{options.checkpoint} does not say where its data is. Give {' and '.join(needed)}.")
    house = _house(DataRoot(data["root"]).houses, options.house, options.start)
    scenes = _scenes(agent, data)
    walk = agent.follow(options.instruction, scenes, house.name, options.start, math.radians(options.heading))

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


def _scenes(agent: "Navigator", settings: dict[str, Any]) -> "Scenes":
    from vlnkit.data.modules import REVERIEDataModule

    names = ["root", "view_features", "feature_size", "caption_encoder"]
    if agent.object_feature_size:
        names += ["object_features", "object_feature_size"]
    # It reads no annotations here, and so serves every task.
    return REVERIEDataModule(**{name: settings[name] for name in names if name in settings}).scenes_for(agent)
