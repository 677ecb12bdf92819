"""REVERIE (Qi et al., 2020)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from vlnkit.errors import InputError, download_advice
from vlnkit.tasks.base import Task
from vlnkit.tasks.measures import Walk
from vlnkit.tasks.records import Id, ItemRecord, first_id, names, number_or_text
from vlnkit.tasks.sources import SCAN, Part, github
from vlnkit.world.episode import Episode, Item, Trajectory
from vlnkit.world.house import House
from vlnkit.world.target import Target

if TYPE_CHECKING:
    from vlnkit.files.root import DataRoot

REPOSITORY = github("YuankaiQi/REVERIE", "0fe0955705c4c998729c33f59b1a4e965ab86e27")
HASHES = [
    "97751da795bbe3a70c2e7c91dfd42faf6e17cfcf0dcb2699e6265a021f412342",
    "3a9e6ee1d202446fbbc2eeb59f04fc7acfb8f34ae50060cdc6b68ea30674c62a",
    "4df35a0847e242df6db1794b1e0d8676fee0f2f2432a599311a643388550e63c",
    "55a6d7c50b975b7750e519154fd60654e191c6d109d4b505e1f477e215183c4c",
]
V2_HASHES = [
    "67ce4fd05a0eaf6fd3bb7dad32d671330e7a91fa8dedfc5ca8f002a7304aceb4",
    "6776ce0c5e8c2c928742c05c693a353e30e15fab293e441991c65f700a876b61",
    "c150d0ffec4484a45c710ad240ae6b62ffa05626c2bb46a9d69ac93fa6124de5",
    "8b8482ed3252abe194f9e0007bd9486a9b0a5aa55f09a93a546f119afc096afa",
]
BOX_HASH = "68582a52f252b55890b25ec3adad616a386c07a3cb9d857bc6ff5e25adc3cc22"
BOX_PLACES = {
    1: ["REVERIE/BBox", "REVERIE/BBoxes.json", "REVERIE/annotations/BBoxes.json"],
    2: ["REVERIE_v2/BBox", "REVERIE_v2/BBoxes.json"],
}
V2_BOX_ADVICE = (
    "Version 2 has boxes of its own, which decide success. Get them with a browser from "
    "https://drive.google.com/file/d/1QXvcfIdxCyMxuamg2rTSZjLqdz5pVUyV/view and unpack them as REVERIE_v2/BBox."
)


class ReverieRecord(ItemRecord, kw_only=True):
    object_id: Id | None = msgspec.field(name="objId", default=None)
    pos_vps: list[Id] = []


class REVERIE(Task):
    """Find a remote object from a short request. An item is a path and an object, named ``<path>_<object>``."""

    name = "reverie"
    versions = (1, 2)
    record_type = ReverieRecord
    marks = ("objId",)
    teacher = "goal"
    chooses_objects = has_boxes = True
    score_names = ("tl", "osr", "sr", "spl", "rgs", "rgspl")
    object_scores = ("rgs", "rgspl")

    def split_places(self, split: str, version: int = 1) -> list[str]:
        return [f"REVERIE_v2/REVERIE_{split}.json"] if version == 2 else super().split_places(split)

    def downloads(self, version: int = 1) -> list[Part]:
        if version == 2:
            return self.split_downloads(((REPOSITORY, one) for one in V2_HASHES), "tasks/REVERIE/data_v2", version)
        folder, *elsewhere = BOX_PLACES[1]
        boxes = Part(f"{folder}/{SCAN}_*.json", REPOSITORY, BOX_HASH, "tasks/REVERIE/data/BBox", 10_567, elsewhere)
        return [boxes, *self.split_downloads(((REPOSITORY, one) for one in HASHES), "tasks/REVERIE/data")]

    def read(self, record: ReverieRecord, number: int) -> Iterator[Item]:
        object_id = first_id(record.object_id)
        if object_id is None and (record.is_pretraining_line or len(record.path) > 1):
            parts = (record.episode_id or "").split("_")
            if len(parts) < (2 if record.is_pretraining_line else 3):
                raise InputError("has a path but no 'objId', nor an 'instr_id' of the form <path>_<object>_<number>.")
            object_id = parts[1]
        joined = None if record.path_id is None or object_id is None else f"{record.path_id}_{object_id}"
        target = None if object_id is None else Target(names(record.pos_vps), id=object_id)
        yield self.item(record, record.read_name(record.id, joined, record.path_id), target=target)

    def record(self, item: Item) -> dict[str, Any]:
        ids = {"path_id": item.path_id, "objId": item.target.id if item.target else None}
        return super().record(item) | {"id": item.id} | {field: number_or_text(one) for field, one in ids.items()}

    def complete(self, item: Item, root: "DataRoot") -> Item:
        if item.target is None or item.target.viewpoints:
            return item
        target = root.boxes.targets(root.houses[item.scan]).get(item.target.id or "")
        if target is None:
            raise InputError(
                f"asks for object {item.target.id}, which {root.boxes.path} shows nowhere in house {item.scan}. "
                "Use the boxes that were published with these annotations."
            )
        return replace(item, target=target)

    def measure(self, walk: Walk) -> dict[str, float]:
        target, trajectory, efficiency = walk.item.target or Target(), walk.trajectory, walk.efficiency()
        sees = [100 * (viewpoint in target.viewpoints) for viewpoint in trajectory.viewpoints]
        grounded = 100 * (str(trajectory.object_id) == target.id)
        arrival = {"tl": walk.length, "osr": max(sees), "sr": sees[-1], "spl": sees[-1] * efficiency}
        return arrival | {"rgs": grounded, "rgspl": grounded * efficiency}

    def walk_record(self, episode: Episode, trajectory: Trajectory, house: House) -> dict[str, Any]:
        return super().walk_record(episode, trajectory, house) | {"predObjId": number_or_text(trajectory.object_id)}

    def targets(self, root: "DataRoot", training: Sequence[Item], houses: Sequence[House]) -> dict[str, list[Target]]:
        """Give every object with a name that training asks for."""
        asked = {item.target.name for item in training if item.target}
        return {
            house.name: [one for one in root.boxes.targets(house).values() if one.name in asked] for house in houses
        }

    def new_item(
        self, name: str, house: House, path: tuple[str, ...], target: Target | None, random: np.random.Generator
    ) -> Item:
        return super().new_item(f"{name}_{target and target.id}", house, path, target, random)


def find_boxes(root: "DataRoot") -> Path:
    """Give the folder or the file that has the boxes of a root's data version."""
    advice = V2_BOX_ADVICE if root.version == 2 else download_advice(REVERIE.name, root.path)
    return root.find("REVERIE's object boxes", BOX_PLACES[root.version], advice)
