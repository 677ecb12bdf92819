"""SOON's target boxes, as its annotation files hold them."""

import msgspec

from vlnkit.world.episode import Item
from vlnkit.world.target import Box, Target

SOON_HEADING = 1.52  # SOON gives no start heading; DUET evaluates with this one


class Point(msgspec.Struct):
    heading: float
    elevation: float


class Outline(msgspec.Struct):
    center: Point
    left_top: Point
    right_top: Point
    right_bottom: Point
    left_bottom: Point


class Label(msgspec.Struct):
    """The row of the object features that DUET's files take for the target."""

    idx: int


class BoxRecord(msgspec.Struct):
    image_id: str | int
    target: Outline
    scan: str | int | None = None
    obj_name: str | None = None
    pseudo_label: Label | msgspec.UnsetType | None = msgspec.UNSET


def read_target(records: list[BoxRecord]) -> Target | None:
    """Gather an item's boxes into its target. A test item has none."""
    if not records:
        return None
    boxes, rows = {}, {}
    for record in records:
        center, *corners = ((point.heading, point.elevation) for point in msgspec.structs.astuple(record.target))
        boxes[str(record.image_id)] = Box(center, tuple(corners))
        if record.pseudo_label is not msgspec.UNSET:
            rows[str(record.image_id)] = record.pseudo_label.idx if record.pseudo_label else None
    return Target(tuple(boxes), name=records[0].obj_name, boxes=boxes, rows=rows)


def box_records(item: Item) -> list[BoxRecord]:
    """Give the records from which ``read_target`` makes this item's target."""
    target = item.target or Target()
    records = []
    for viewpoint, box in target.boxes.items():
        outline = Outline(*(Point(*point) for point in (box.center, *box.corners)))
        records.append(BoxRecord(viewpoint, outline, item.scan, target.name))
        if viewpoint in target.rows:
            row = target.rows[viewpoint]
            records[-1].pseudo_label = None if row is None else Label(row)
    return records
