"""What the speaker is told about a path. It never includes the reference text."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vlnkit.data.scenes import Scenes
from vlnkit.errors import InputError
from vlnkit.world.episode import Item
from vlnkit.world.floors import floors_of
from vlnkit.world.geometry import COLUMNS, ROWS, VIEWS, angle_features, direction, nearest_view
from vlnkit.world.house import House

CUES = 5
LABEL = "@"  # stands for the target's label in a sentence, under copy_label
SIDES = (-3, 3)  # in columns of the panorama: left and right


@dataclass(frozen=True)
class Prompt:
    """A path, as both networks read it: first the views, then the text.

    Attributes:
        views: A row of features for each view, ``[views, feature_size]``.
        cues: The sine and cosine of the turn and of the slope at each view (zeros where they are not told), and
            1 for a row that sums up a side or a whole panorama, ``[views, 5]``.
        text: The language to write in, the target's label and the objects at the goal. It may be empty.
    """

    views: np.ndarray
    cues: np.ndarray
    text: str = ""


def describe_path(
    item: Item,
    scenes: Scenes,
    most_objects: int = 0,
    turns: bool = False,
    face_target: bool = False,
    goal_panorama: bool = False,
    side_views: bool = False,
    storey: bool = False,
) -> Prompt:
    """Give the frontal view at each step, the target's label, and the objects in the last view (AIGeN-Llama, eq. 1).

    The frontal view is the level view towards the next viewpoint, and at the goal the one in which the walker arrives.
    ``Speaker`` explains the options.
    """
    if not item.has_answer:
        raise InputError(
            f"Item {item.id} has only a start, so there is no path to describe. Choose a split with paths."
        )
    house = scenes.houses[item.scan]
    headings, slopes = direction(np.diff(house.sensed_positions[house.trace(item.path, f"Item {item.id}")], axis=0))
    arrivals = np.append(item.heading, headings)
    last = _target_direction(item, scenes) if face_target else None
    headings, slopes = np.append(headings, last[0] if last else arrivals[-1]), np.append(slopes, last[1] if last else 0)
    frontal = nearest_view(headings)
    if last:
        frontal[-1] = nearest_view(*last)

    panoramas = np.stack([scenes.views(item.scan, viewpoint) for viewpoint in item.path], dtype=np.float32)
    views, cues = panoramas[np.arange(len(frontal)), frontal], np.zeros((len(frontal), CUES), np.float32)
    if turns:
        cues[:, :4] = angle_features(headings, slopes, nearest_view(arrivals))
    if side_views:
        views, cues = _with_sides(panoramas, frontal, cues)
    if goal_panorama:
        views, cues = np.vstack([views, panoramas[-1].mean(axis=0)]), np.vstack([cues, _summary_cue(0)])

    objects = _commonest_objects(item, scenes, range(VIEWS) if goal_panorama else frontal[-1:].tolist(), most_objects)
    label = f" {item.target.name}:" if item.target and item.target.name else ""
    text = label + ",".join(f" {name}" for name in objects)
    language = f" {item.language}" if item.language else ""
    return Prompt(views, cues, language + (_name_storey(item, house) if storey else "") + text)


def hide_label(text: str, item: Item) -> str:
    """Put a mark wherever a sentence has the target's label, which may keep a plural's ending."""
    name = item.target and item.target.name
    return re.sub(rf"(?<!\w){re.escape(name)}(?=(?:e?s)?\b)", LABEL, text, flags=re.IGNORECASE) if name else text


def show_label(text: str, item: Item) -> str:
    """Undo ``hide_label``."""
    return text.replace(LABEL, (item.target and item.target.name) or "object")


def shuffle_paths(items: Sequence[Item], seed: int = 0) -> list[Item]:
    """Give each item another's path, keeping its target and references.

    A speaker that scores as well on these as on the true items is only reading the target's label.
    """
    others = [items[row] for row in np.random.default_rng(seed).permutation(len(items))]
    return [
        replace(item, scan=other.scan, path=other.path, heading=other.heading)
        for item, other in zip(items, others, strict=True)
    ]


def _with_sides(panoramas: np.ndarray, frontal: np.ndarray, cues: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Give three rows for each step: the means of the nine views to the left, to the right and ahead."""
    columns = panoramas.reshape(len(panoramas), ROWS, COLUMNS, -1).mean(axis=1)
    seen = (frontal[:, None, None] + np.array([*SIDES, 0])[:, None] + [-1, 0, 1]) % COLUMNS
    views = columns[np.arange(len(columns))[:, None, None], seen].mean(axis=2)
    sides = [np.tile(_summary_cue(np.sign(side)), (len(cues), 1)) for side in SIDES]
    return views.reshape(-1, views.shape[-1]), np.stack([*sides, cues], axis=1).reshape(-1, CUES)


def _summary_cue(turn_sine: float) -> np.ndarray:
    return np.array([turn_sine, 0, 0, 0, 1], np.float32)


def _name_storey(item: Item, house: House) -> str:
    floors = 1 + floors_of(house)
    start, goal = (floors[house.index(item.path[end])] for end in (0, -1))
    return f" {['down', 'on', 'up'][1 + np.sign(goal - start)]} level {goal} of {floors.max()}"


def _target_direction(item: Item, scenes: Scenes) -> tuple[float, float] | None:
    """Give the target's heading and elevation at the goal. None if there is no target, or it is not visible there."""
    goal = item.path[-1]
    if item.target is None:
        return None
    if goal in item.target.boxes:
        return item.target.boxes[goal].center
    if scenes.object_store is None and not item.target.boxes:
        raise InputError("face_target needs the objects' directions. Give the DataModule object_features.")
    objects = scenes.objects(item.scan, goal)
    row = item.target.find(goal, objects.ids, objects.directions)
    return None if row is None else tuple(objects.directions[row])


def _commonest_objects(item: Item, scenes: Scenes, views: Sequence[int], most: int) -> list[str]:
    if not most:
        return []
    if scenes.object_lists is None:
        raise InputError("This speaker names the objects at the goal. Set object_lists on the data, or most_objects=0.")
    scenes.object_lists.require(scenes.houses[item.scan])
    counts = Counter(name for view in views for name in scenes.object_lists.names(item.scan, item.path[-1], view))
    return [name for name, _ in counts.most_common(most)]
