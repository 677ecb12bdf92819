"""SOON (Zhu et al., 2021)."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from vlnkit.errors import InputError, some
from vlnkit.tasks import records
from vlnkit.tasks.base import Task
from vlnkit.tasks.measures import Walk
from vlnkit.tasks.records import Id, ItemRecord, Step, WalkExtras, WalkRecord
from vlnkit.tasks.sources import Part, drive
from vlnkit.world.episode import Episode, Item, Trajectory
from vlnkit.world.geometry import wrap
from vlnkit.world.house import House
from vlnkit.world.target import Box, Target

if TYPE_CHECKING:
    from vlnkit.files.root import DataRoot

HEADING = 1.52  # SOON gives no start heading; DUET evaluates with this one
NO_DIRECTION = (0.0, -math.pi)  # the server needs a point, and this one lies inside no box
SOURCES = [
    drive("1tuS3PFHOECwA5U-ofFyv6WZnTXoZjaBr", "train.json"),
    drive("1r6-rkaj02fdVPmFdpTlVrUX9k6WECRNb", "val_unseen_instrs.json"),
    drive("15Xd9DlQjWVMY-BY-jFInKF2h6syxq79e", "val_unseen_house.json"),
    drive("1zjpcTsNhsEB1frrLvncQxUusfspZqrFA", "test.json"),
]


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


class SoonRecord(ItemRecord, kw_only=True):
    bboxes: list[BoxRecord] | None = None
    pos_vps: list[Id] = []
    obj_pseudo_label: Label | None = None


class Run(WalkExtras, kw_only=True):
    """One walk. The object's direction is in turns, with elevation counted from straight down and behind."""

    path: list[Id | Step]
    obj_heading: list[float] = []
    obj_elevation: list[float] = []

    def read(self, instr_id: str) -> Trajectory:
        pointed = None
        if self.obj_heading and self.obj_elevation:
            pointed = (self.obj_heading[0] * math.tau, self.obj_elevation[0] * math.tau - math.pi)
        return self.to_trajectory(instr_id, self.path, object_direction=None if pointed == NO_DIRECTION else pointed)


class SoonWalk(WalkRecord, kw_only=True):
    trajectory: list[Id | Step | Run] | Run | None = None  # type: ignore[assignment]


class SOON(Task):
    """Find an object from a description of it and of its surroundings. An item is named ``<object>-<path>``."""

    name = "soon"
    splits = ("train", "val_unseen_instrs", "val_unseen_house", "test")
    val_splits = ("val_unseen_instrs", "val_unseen_house")
    files = (
        "SOON/{split}.json",
        "SOON/annotations/bert_enc/{split}_enc_pseudo_obj_label.jsonl",
        "SOON/annotations/bert_enc/{split}_enc_pseudo_obj_ade30k_label.jsonl",
        "SOON/annotations/bert_enc/{split}_enc.jsonl",
        "SOON/annotations/{split}.json",
    )
    record_type, walk_type = SoonRecord, SoonWalk
    marks = ("bboxes",)
    step_limit = 20
    teacher = "goal"
    chooses_objects = True
    most_objects = 100
    score_names = ("tl", "ne", "osr", "sr", "spl", "det_sr", "det_spl")
    object_scores = ("det_sr", "det_spl")

    def split_places(self, split: str, version: int = 1) -> list[str]:
        # The organisers replaced the test set in 2021. DUET's folder has the old one as test, and the new as test_v2.
        published, *in_duet = super().split_places({"test": "test_v2", "test_v1": "test"}.get(split, split))
        return [f"SOON/{split}.json", *in_duet] if split in ("test", "test_v1") else [published, *in_duet]

    def downloads(self, version: int = 1) -> list[Part]:
        return self.split_downloads((source, None) for source in SOURCES)

    def read(self, record: SoonRecord, number: int) -> Iterator[Item]:
        if record.is_pretraining_line:
            item, label = self.item(record, record.read_name()), record.obj_pseudo_label
            rows: dict[str, int | None] = {item.path[-1]: label.idx} if label else {}
            yield replace(item, target=Target(records.names(record.pos_vps), rows=rows))
            return
        if record.bboxes is None:
            raise InputError("has no 'bboxes'.")
        if record.scan is None and record.bboxes:
            record.scan = record.bboxes[0].scan
        record.heading, target = HEADING, _read_target(record.bboxes)
        if not any(isinstance(step, list) for step in record.path):
            yield self.item(record, record.read_name(record.path_id), target=target)
            return
        # The publishers' record is an object, with several paths to it.
        name, paths, record.instr_id = records.first_id(record.instr_id, record.path_id, number), record.path, None
        if record.instructions and isinstance(record.instructions[0], str):  # the test file: one description's parts
            record.instructions = [records.full_text([str(part) for part in record.instructions])]
        for index, path in enumerate(paths):
            record.path = list(records.read_path(path))
            yield self.item(record, f"{name}-{index}", target=target)

    def record(self, item: Item) -> dict[str, Any]:
        record = super().record(item)
        del record["heading"]
        return record | {"bboxes": _box_records(item), "instructions": [{"full": text} for text in item.references]}

    def measure(self, walk: Walk) -> dict[str, float]:
        item, trajectory = walk.item, walk.trajectory
        box = item.target.boxes.get(trajectory.viewpoints[-1]) if item.target else None
        goal = trajectory.viewpoints[-1] if box else item.path[-1]  # any viewpoint with a box becomes the goal
        ideal = walk.distance(item.path[0], [goal])
        detected = 100 * bool(box and trajectory.object_direction and box.contains(trajectory.object_direction))
        return walk.arrival(goal, ideal) | {"det_sr": detected, "det_spl": detected * walk.efficiency(ideal)}

    def submission(self, walks: Sequence[tuple[Episode, Trajectory]], houses: Mapping[str, House]) -> list[Any]:
        runs = defaultdict(list)
        for (episode, _), run in zip(walks, super().submission(walks, houses), strict=True):
            runs[_object_of(episode)].append(run)
        return [{"instr_id": records.number_or_text(name), "trajectory": listed} for name, listed in runs.items()]

    def walk_record(self, episode: Episode, trajectory: Trajectory, house: House) -> dict[str, Any]:
        heading, elevation = trajectory.object_direction or NO_DIRECTION
        return {
            "path": [[viewpoint, 0, 0] for viewpoint in trajectory.viewpoints],
            "obj_heading": [heading % math.tau / math.tau],
            "obj_elevation": [(float(wrap(elevation)) + math.pi) / math.tau],
        }

    def read_submission(self, records: Iterable[Any], episodes: Sequence[Episode]) -> Iterator[Trajectory]:
        unclaimed = defaultdict(list)
        for episode in reversed(episodes):
            unclaimed[_object_of(episode), episode.item.path[0]].append(episode.instr_id)
        for record in records:
            if isinstance(record.steps, Run):  # DUET's output names the episode
                yield record.steps.read(record.episode_id)
            elif runs := [run.read(record.episode_id) for run in record.steps if isinstance(run, Run)]:
                for run in runs:  # the leaderboard's names the object, and a run is the next episode's with its start
                    start = "".join(run.viewpoints[:1])
                    waiting = unclaimed[run.instr_id, start]
                    yield replace(run, instr_id=waiting.pop() if waiting else f"{run.instr_id} (a run from {start})")
            else:
                yield from super().read_submission([record], episodes)

    def redraw_start(self, item: Item, random: np.random.Generator) -> Item:
        return replace(item, heading=random.uniform(0, math.tau))

    def targets(self, root: "DataRoot", training: Sequence[Item], houses: Sequence[House]) -> dict[str, list[Target]]:
        """Give the training split's own targets, since no other file has boxes."""
        distinct: dict[str, dict[object, Target]] = defaultdict(dict)
        for item in training:
            if item.target:
                distinct[item.scan][tuple(item.target.boxes.items())] = item.target
        if others := [house.name for house in houses if house.name not in distinct]:
            raise InputError(f"SOON's targets come from its training split, which has none in {some(others)}.")
        return {house.name: list(distinct[house.name].values()) for house in houses}

    def new_item(
        self, name: str, house: House, path: tuple[str, ...], target: Target | None, random: np.random.Generator
    ) -> Item:
        return Item(self.name, name, house.name, path, HEADING, target=target)


def _object_of(episode: Episode) -> str:
    return episode.item.id.rpartition("-")[0] or episode.item.id


def _read_target(records: list[BoxRecord]) -> Target | None:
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


def _box_records(item: Item) -> list[BoxRecord]:
    """Give the records from which ``_read_target`` makes this item's target."""
    target = item.target or Target()
    records = []
    for viewpoint, box in target.boxes.items():
        outline = Outline(*(Point(*point) for point in (box.center, *box.corners)))
        records.append(BoxRecord(viewpoint, outline, item.scan, target.name))
        if viewpoint in target.rows:
            row = target.rows[viewpoint]
            records[-1].pseudo_label = None if row is None else Label(row)
    return records
