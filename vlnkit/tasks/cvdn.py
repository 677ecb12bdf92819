"""Navigation from Dialog History, the task of the CVDN dataset (Thomason et al., 2019)."""

from collections.abc import Iterator
from typing import Any

import msgspec

from vlnkit.errors import InputError
from vlnkit.tasks.base import Task
from vlnkit.tasks.measures import Walk
from vlnkit.tasks.records import Id, ItemRecord, first_id, names, number_or_text
from vlnkit.tasks.sources import Part, Source
from vlnkit.world.episode import Episode, Item, Trajectory
from vlnkit.world.house import House

SITE = "https://cvdn.dev/dataset/NDH"


class Start(msgspec.Struct):
    pano: Id
    heading: float


class Turn(msgspec.Struct):
    role: str
    message: str


class DialogueRecord(ItemRecord, kw_only=True):
    inst_idx: Id | None = None
    target: str | None = None
    start_pano: Start | None = None
    dialog_history: list[Turn] = []
    planner_path: list[Id] = []
    player_path: list[Id] = []
    end_panos: list[Id] = []


class CVDN(Task):
    """Make progress towards a goal room, from a hint and from a navigator's dialogue with an oracle so far."""

    name = "cvdn"
    files = ("CVDN/{split}.json", "CVDN/{split}_enc.json", "CVDN/annotations/{split}_enc.json")
    record_type = DialogueRecord
    marks = ("dialog_history",)
    step_limit = 40
    revisits = True
    score_names = ("gp", "tl", "ne", "osr", "sr", "spl")
    selection_score = "gp"
    in_metres = ("gp", "tl", "ne")

    def downloads(self, version: int = 1) -> list[Part]:
        urls = [
            *(f"{SITE}/train_val/{split}.json" for split in self.splits[:-1]),
            f"{SITE}/test_cleaned/test_cleaned.json",
        ]
        return self.split_downloads(
            (Source(f"cvdn_{split}.json", url), None) for split, url in zip(self.splits, urls, strict=True)
        )

    def read(self, record: DialogueRecord, number: int) -> Iterator[Item]:
        dialogue = tuple((turn.role, turn.message) for turn in record.dialog_history)
        name = first_id(record.inst_idx, record.episode_id, record.path_id)
        if name is None:
            raise InputError("has no 'inst_idx'.")
        if record.start_pano:
            record.heading, record.path = record.start_pano.heading, [*_trusted(record)] or [record.start_pano.pano]
        if record.target is not None:
            said = "".join(f" {role.capitalize()}: {message}" for role, message in dialogue)
            record.instruction, record.instr_id = f"The goal room contains the {record.target}.{said}", name
            record.instr_encoding = record.instr_encodings = None  # other programs word the dialogue otherwise
        if len(record.path) > 1 and not record.end_panos:
            raise InputError("has a path but no 'end_panos', which goal progress needs.")
        yield self.item(record, name, dialogue=dialogue, goals=names(record.end_panos))

    def record(self, item: Item) -> dict[str, Any]:
        return super().record(item) | {"end_panos": item.goals or item.path[1:][-1:]}

    def measure(self, walk: Walk) -> dict[str, float]:
        goals = walk.item.goals or walk.item.path[-1:]
        before, after = (walk.distance(walk.trajectory.viewpoints[end], goals) for end in (0, -1))
        return walk.arrival() | {"gp": before - after}

    def walk_record(self, episode: Episode, trajectory: Trajectory, house: House) -> dict[str, Any]:
        poses = super().walk_record(episode, trajectory, house)["trajectory"]
        return {"inst_idx": number_or_text(episode.instr_id), "trajectory": poses}


def _trusted(record: DialogueRecord) -> list[Id]:
    """Give the navigator's own path if it passed the end of the planner's, and otherwise the planner's."""
    passed = record.planner_path and record.planner_path[-1] in record.player_path[1:]
    return record.player_path if passed else record.planner_path
