"""A flat small enough to score by hand, and files written without the library's help.

    c --2-- f
    |
    4
    |
    b
    | \\
    4   5
    |     \\
    a --3-- e
"""

import json

import numpy as np

from vlnkit.world import House

PLACES = {"a": (0, 0, 0), "b": (0, 4, 0), "c": (0, 8, 0), "e": (3, 0, 0), "f": (2, 8, 0)}
EDGES = ("ab", "bc", "ae", "eb", "cf")


def flat(places=PLACES, edges=EDGES) -> House:
    adjacent = np.array([[here + there in edges for there in places] for here in places])
    return House("flat", list(places), np.array(list(places.values()), dtype=float), adjacent)


def connectivity(places=PLACES, edges=EDGES) -> list[dict]:
    return [
        {
            "image_id": here,
            "pose": [1, 0, 0, x, 0, 1, 0, y, 0, 0, 1, z, 0, 0, 0, 1],
            "included": True,
            "unobstructed": [here + there in edges or there + here in edges for there in places],
        }
        for here, (x, y, z) in places.items()
    ]


def outline(heading, elevation, half=0.2) -> dict:
    """Give a SOON box's ``target``."""
    signs = {
        "center": (0, 0),
        "left_top": (-1, 1),
        "right_top": (1, 1),
        "right_bottom": (1, -1),
        "left_bottom": (-1, -1),
    }
    return {
        name: {"heading": (heading + x * half) % (2 * np.pi), "elevation": elevation + y * half}
        for name, (x, y) in signs.items()
    }


def save(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value), encoding="utf-8")
    return path


def save_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    return path


def load(path):
    return json.loads(path.read_text(encoding="utf-8"))
