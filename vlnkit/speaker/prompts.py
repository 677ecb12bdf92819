"""What the speaker is told about a path. It never includes the reference text."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vlnkit.data.scenes import Scenes
from vlnkit.errors import InputError
from vlnkit.world.episode import Item
from vlnkit.world.geometry import VIEWS, angle_features, direction, nearest_view

CUES = 5


@dataclass(frozen=True)
class Prompt:
    """A path, as both networks read it: first the views, then the text.

    Attributes:
        views: A row of features for each view, ``[views, feature_size]``.
        cues: The sine and cosine of the turn and of the slope at each view (zeros where they are not told), and
            1 for a row that sums up a whole panorama, ``[views, 5]``.
        text: The target's label and the objects at the goal. It may be empty.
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
) -> Prompt:
    """Give the frontal view at each step, the target's label, and the objects in the last view (AIGeN-Llama, eq. 1).

    The frontal view is the level view towards the next viewpoint, and at the goal the one in which the walker arrives.
    :class:`~vlnkit.speaker.Speaker` explains the options.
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

    views = [scenes.views(item.scan, viewpoint)[view] for viewpoint, view in zip(item.path, frontal, strict=True)]
    cues = np.zeros((len(views) + goal_panorama, CUES), np.float32)
    if turns:
        cues[: len(views), :4] = angle_features(headings, slopes, nearest_view(arrivals))
    if goal_panorama:
        views.append(scenes.views(item.scan, item.path[-1]).mean(axis=0, dtype=np.float32))
        cues[-1, -1] = 1

    objects = _commonest_objects(item, scenes, range(VIEWS) if goal_panorama else frontal[-1:].tolist(), most_objects)
    label = f" {item.target.name}:" if item.target and item.target.name else ""
    return Prompt(np.stack(views, dtype=np.float32), cues, label + ",".join(f" {name}" for name in objects))


def shuffle_paths(items: Sequence[Item], seed: int = 0) -> list[Item]:
    """Give each item another's path, keeping its target and references.

    A speaker that scores as well on these as on the true items is only reading the target's label.
    """
    others = [items[row] for row in np.random.default_rng(seed).permutation(len(items))]
    return [
        replace(item, scan=other.scan, path=other.path, heading=other.heading)
        for item, other in zip(items, others, strict=True)
    ]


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
