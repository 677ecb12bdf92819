"""Sample routes through generated houses, and describe them as each benchmark does."""

import math
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from vlnkit.demo.homes import OBJECT_NAMES, ROOM_TYPES, Home, Thing
from vlnkit.world.geometry import VIEW_HEADINGS, wrap

ROOMS_ON_A_ROUTE = range(3, 6)
INSTRUCTIONS = 3
TURNS = ("go straight", "turn right", "turn around", "turn left")
LEGS = ("{turn} into the {room}", "{turn} and cross the {room}", "{turn} and walk through the {room}")
ENDINGS = (
    "{turn} and stop in the {room} by the {thing}",
    "{turn} and wait in the {room} next to the {thing}",
    "{turn} and stop near the {thing} in the {room}",
)
REQUESTS = (
    "Go to the {room} and clean the {thing}",
    "Go to the {room} next to the {before} and find the {thing}",
    "Find the {thing} in the {room}",
)
DESCRIPTION = ("A {thing}.", "It is near the {other}.", "It is in the {room}.", "That is next to the {before}.")
# Every word of the instructions and the captions occurs here.
PHRASES = (*TURNS, *LEGS, *ENDINGS, *REQUESTS, *DESCRIPTION, *ROOM_TYPES, *OBJECT_NAMES, "with")
OUTLINE = {"center": (0, 0), "left_top": (-1, 1), "right_top": (1, 1), "right_bottom": (1, -1), "left_bottom": (-1, -1)}
HALF_OUTLINE = 0.2  # radians


@dataclass(frozen=True)
class Route:
    """A shortest path between two rooms, and an object in the last."""

    number: int
    home: Home
    path: tuple[str, ...]
    heading: float
    target: Thing

    @property
    def rooms(self) -> list[str]:
        """The room at each viewpoint."""
        return [self.home.rooms[viewpoint] for viewpoint in self.path]

    @property
    def words(self) -> dict[str, str]:
        """The names of the target, of its room and of the room before."""
        return {"thing": self.target.name, "room": self.rooms[-1], "before": self.rooms[-2]}


def sample_routes(home: Home, count: int, first_number: int, random: np.random.Generator) -> list[Route]:
    """Draw routes. A path comes again, with another heading and target, only when all have been used."""
    paths = [home.house.shortest_path(start, goal) for start, goal in permutations(home.centers, 2)]
    paths = [path for path in paths if len(path) in ROOMS_ON_A_ROUTE]
    routes = []
    for number, index in enumerate(np.resize(random.permutation(len(paths)), count), start=first_number):
        things = home.things[paths[index][-1]]
        heading = round(random.uniform(0, math.tau), 3)
        routes.append(Route(number, home, paths[index], heading, things[random.integers(len(things))]))
    return routes


def r2r_record(route: Route, answers: bool, random: np.random.Generator) -> dict[str, Any]:
    """Give an R2R item: directions that name every turn and room, and a landmark at the goal."""
    headings = VIEW_HEADINGS[route.home.house.views_along(route.path, route.heading)]
    turns = [TURNS[quarter] for quarter in np.rint(wrap(np.diff(headings)) / (math.pi / 2)).astype(int)]
    instructions = []
    for _ in range(INSTRUCTIONS):
        templates = [*random.choice(LEGS, len(turns) - 1), random.choice(ENDINGS)]
        legs = zip(templates, turns, route.rooms[1:], strict=True)
        clauses = [template.format(turn=turn, room=room, thing=route.target.name) for template, turn, room in legs]
        instructions.append(" ".join(f"{clause.capitalize()}." for clause in clauses))
    return {"path_id": route.number, **_walk(route, answers), "instructions": instructions}


def reverie_record(route: Route, answers: bool, random: np.random.Generator) -> dict[str, Any]:
    """Give a REVERIE item: requests that name only the object and its whereabouts."""
    instructions = [request.format(**route.words) for request in random.permutation(REQUESTS)]
    record = {"id": str(route.number), **_walk(route, answers), "instructions": instructions}
    if not answers:
        return record
    return record | {"id": f"{route.number}_{route.target.id}", "path_id": route.number, "objId": int(route.target.id)}


def soon_record(route: Route, answers: bool, random: np.random.Generator) -> dict[str, Any]:
    """Give a SOON item: a description in five parts, two starts, and the target's outline wherever it is seen."""
    home, target = route.home, route.target
    others = [thing.name for thing in home.things[route.path[-1]] if thing.id != target.id]
    parts = [part.format(other=random.choice(others), **route.words) for part in DESCRIPTION]
    parts.append(" ".join(parts))
    paths = [route.path, route.path[1:]]
    if not answers:
        starts = [path[:1] for path in paths]
        return {"instr_id": route.number, "scan": home.house.name, "bboxes": [], "instructions": parts, "path": starts}
    sightings = [(viewpoint, thing) for viewpoint, things in home.things.items() for thing in things]
    boxes = [_soon_box(home, viewpoint, thing) for viewpoint, thing in sightings if thing.id == target.id]
    return {"instructions": [parts], "path": paths, "bboxes": boxes}


def rxr_records(r2r: dict[str, Any]) -> list[dict[str, Any]]:
    """Give an R2R item as RxR's lines: one for each instruction, in two of its languages."""
    shared = {name: r2r[name] for name in ("path_id", "scan", "path", "heading")}
    first = r2r["path_id"] * INSTRUCTIONS
    return [
        shared | {"instruction_id": number, "language": "en-IN" if number == first else "en-US", "instruction": text}
        for number, text in enumerate(r2r["instructions"], start=first)
    ]


def cvdn_record(route: Route, r2r: dict[str, Any]) -> dict[str, Any]:
    """Give a CVDN item, in which the oracle answers with an R2R item's directions."""
    turns = {"navigator": f"Go to the {route.rooms[0]}", "oracle": r2r["instructions"][0]}
    record = {
        "inst_idx": route.number,
        "scan": r2r["scan"],
        "target": route.target.name,
        "start_pano": {"pano": route.path[0], "heading": route.heading, "elevation": 17.5},
        "dialog_history": [{"nav_idx": 0, "role": role, "message": message} for role, message in turns.items()],
    }
    answer = {"planner_path": route.path, "player_path": route.path[:2], "end_panos": route.path[-1:]}
    return record | (answer if len(r2r["path"]) > 1 else {})


def _walk(route: Route, answers: bool) -> dict[str, Any]:
    house = route.home.house
    walk = {"scan": house.name, "heading": route.heading, "path": route.path[:1]}
    distance = house.distances[house.index(route.path[0]), house.index(route.path[-1])]
    return walk | {"path": route.path, "distance": round(float(distance), 2)} if answers else walk


def _soon_box(home: Home, viewpoint: str, thing: Thing) -> dict[str, Any]:
    outline = {
        name: {
            "heading": (thing.heading + right * HALF_OUTLINE) % math.tau,
            "elevation": thing.elevation + up * HALF_OUTLINE,
        }
        for name, (right, up) in OUTLINE.items()
    }
    place = {"scan": home.house.name, "image_id": viewpoint}
    return place | {"obj_name": thing.name, **outline["center"], "target": outline}
