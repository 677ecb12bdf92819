"""The object that a REVERIE or SOON instruction is about."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from vlnkit.world.geometry import wrap

Direction = tuple[float, float]  # absolute heading and elevation


@dataclass(frozen=True, slots=True)
class Box:
    """A SOON target's outline from one viewpoint. The corners run left top, right top, right bottom, left bottom."""

    center: Direction
    corners: tuple[Direction, ...]

    def contains(self, point: Direction) -> bool:
        """Say whether a direction lies strictly inside, also when the box spans heading 0."""
        # Headings are measured from the box's centre, so that the seam lies behind the viewer.
        x, y = (wrap(np.subtract(self.corners, self.center)) - wrap(np.subtract(point, self.center))).T
        next_x, next_y = np.roll(x, -1), np.roll(y, -1)
        side = x * next_y - y * next_x
        if np.any((np.abs(side) < 1e-12) & (x * next_x + y * next_y <= 0)):
            return False  # on the outline
        crossings = ((y > 0) != (next_y > 0)) & ((side > 0) == (next_y > y))
        return bool(crossings.sum() % 2)


@dataclass(frozen=True, slots=True)
class Target:
    """What the agent must find.

    Attributes:
        viewpoints: Where it is visible.
        id: REVERIE's object id.
        name: Its label. The speaker reads it; the follower never does.
        boxes: SOON's outline from each of ``viewpoints``.
        rows: Its row among a viewpoint's object features (None: it has none), where DUET's SOON files say.
    """

    viewpoints: tuple[str, ...] = ()
    id: str | None = None
    name: str | None = None
    boxes: Mapping[str, Box] = field(default_factory=dict)
    rows: Mapping[str, int | None] = field(default_factory=dict)

    def find(self, viewpoint: str, ids: Sequence[str], directions: np.ndarray) -> int | None:
        """Give the target's row among the objects seen at a viewpoint, or None if it is not one of them."""
        if viewpoint not in self.viewpoints:
            return None
        if self.id is not None:
            return ids.index(self.id) if self.id in ids else None
        if viewpoint in self.rows:
            row = self.rows[viewpoint]
            return row if row is not None and 0 <= row < len(ids) else None
        if viewpoint not in self.boxes:
            return None
        box = self.boxes[viewpoint]
        from_center = np.linalg.norm(wrap(directions - box.center), axis=1)
        return next((int(row) for row in from_center.argsort() if box.contains(directions[row])), None)
