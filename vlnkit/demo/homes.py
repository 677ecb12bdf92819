"""Generate furnished houses: a grid of rooms, each with a viewpoint at its centre and another in a corner."""

import math
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from vlnkit.errors import InputError
from vlnkit.world.geometry import direction, nearest_view
from vlnkit.world.house import House

FURNITURE = {
    "kitchen": ("fridge", "oven", "sink", "stool"),
    "bedroom": ("bed", "wardrobe", "lamp", "mirror"),
    "bathroom": ("toilet", "towel", "sink", "mirror"),
    "office": ("desk", "printer", "chair", "lamp"),
    "lounge": ("sofa", "television", "plant", "piano"),
    "library": ("bookshelf", "globe", "chair", "clock"),
    "garage": ("bicycle", "ladder", "toolbox", "bucket"),
    "gym": ("treadmill", "bench", "towel", "clock"),
    "pantry": ("jar", "basket", "ladder", "fridge"),
    "laundry": ("dryer", "basket", "iron", "bucket"),
    "studio": ("easel", "piano", "stool", "plant"),
    "nursery": ("crib", "toy", "wardrobe", "globe"),
}
ROOM_TYPES = tuple(FURNITURE)
OBJECT_NAMES = tuple(sorted({name for names in FURNITURE.values() for name in names}))
ROOM_SIZE = 5.0  # stopping in the next room is further off than the 3 m of success
OBJECTS_IN_A_ROOM = 3
CORNER_SIGHT = 2.0  # from a corner only the nearest objects are visible, and sometimes none
CAMERA_HEIGHT = 1.5
SPARE_DOOR_CHANCE = 0.4


class Thing(NamedTuple):
    """An object as one viewpoint sees it."""

    id: str
    name: str
    heading: float
    elevation: float
    distance: float

    @property
    def view(self) -> int:
        """The view that shows it."""
        return int(nearest_view(self.heading, self.elevation))


@dataclass(frozen=True)
class Home:
    """A house, with the room that each viewpoint lies in and the objects that it sees."""

    house: House
    rooms: dict[str, str]
    things: dict[str, list[Thing]]

    @property
    def centers(self) -> tuple[str, ...]:
        """The viewpoint in the middle of each room."""
        return self.house.viewpoints[::2]


def generate_home(name: str, grid: tuple[int, int], random: np.random.Generator) -> Home:
    """Make a house of ``grid`` rooms, all of different types."""
    cells = list(product(range(grid[0]), range(grid[1])))
    if min(grid) < 2 or len(cells) > len(ROOM_TYPES):
        raise InputError(f"A grid needs at least 2 rooms each way, and at most {len(ROOM_TYPES)} in all.")
    types = [ROOM_TYPES[index] for index in random.permutation(len(ROOM_TYPES))[: len(cells)]]
    centers = np.column_stack([ROOM_SIZE * np.array(cells), np.full(len(cells), CAMERA_HEIGHT)])
    centers[:, :2] += random.uniform(-0.4, 0.4, (len(cells), 2))
    # Corners lie higher or lower than centres, so that some neighbours appear in the upper or lower views.
    corners = centers + random.choice([-1, 1], centers.shape) * random.uniform(
        (1, 1, 0), (1.3, 1.3, 0.7), centers.shape
    )
    positions = np.stack([centers, corners], axis=1).reshape(-1, 3).round(3)
    viewpoints = [random.bytes(8).hex() for _ in positions]

    adjacent = np.kron(np.eye(len(cells), dtype=bool), np.ones((2, 2), dtype=bool))
    for room, other in _doors(cells, random):
        adjacent[2 * room, 2 * other] = True
        adjacent[2 * room + 1, 2 * other] = np.linalg.norm(corners[room] - centers[other]) < ROOM_SIZE - 0.5

    things: dict[str, list[Thing]] = {viewpoint: [] for viewpoint in viewpoints}
    for room, room_type in enumerate(types):
        first_bearing = random.uniform(0, math.tau)
        for number, kind in enumerate(random.permutation(FURNITURE[room_type])[:OBJECTS_IN_A_ROOM]):
            bearing = first_bearing + number * math.tau / OBJECTS_IN_A_ROOM
            place = centers[room] + (2.2 * math.sin(bearing), 2.2 * math.cos(bearing), random.uniform(-1, 0.3))
            for row, sight in ((2 * room, math.inf), (2 * room + 1, CORNER_SIGHT)):
                heading, elevation = direction(place - positions[row])
                if (distance := math.dist(place, positions[row])) < sight:
                    object_id = str(room * OBJECTS_IN_A_ROOM + number)
                    seen = Thing(object_id, str(kind), float(heading % math.tau), float(elevation), distance)
                    things[viewpoints[row]].append(seen)
    rooms = {viewpoint: types[row // 2] for row, viewpoint in enumerate(viewpoints)}
    return Home(House(name, viewpoints, positions, adjacent), rooms, things)


def _doors(cells: list[tuple[int, int]], random: np.random.Generator) -> list[tuple[int, int]]:
    """Choose walls to open: enough that every room can be reached, and a few more."""
    walls = [(a, b) for b in range(len(cells)) for a in range(b) if math.dist(cells[a], cells[b]) == 1]
    wings = np.arange(len(cells))  # rooms that are already joined share a number
    doors = []
    for room, other in random.permutation(walls).tolist():
        if wings[room] != wings[other] or random.random() < SPARE_DOOR_CHANCE:
            wings[wings == wings[other]] = wings[room]
            doors.append((room, other))
    return doors
