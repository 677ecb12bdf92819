"""Room-Across-Room (Ku et al., 2020)."""

from collections.abc import Iterator
from typing import Any

from vlnkit.tasks.base import Task
from vlnkit.tasks.records import Id, ItemRecord, first_id, number_or_text
from vlnkit.tasks.sources import Part, Source
from vlnkit.world.episode import Episode, Item, Trajectory
from vlnkit.world.house import House

BUCKET = "https://storage.googleapis.com/rxr-data"


class RxRRecord(ItemRecord, kw_only=True):
    trajectory_id: Id | None = None


class RxR(Task):
    """Follow long instructions in English, Hindi or Telugu. An item is a path in one language."""

    name = "rxr"
    files = (
        "RxR/rxr_{split}_guide.jsonl.gz",
        "RxR/rxr_{split}_guide.jsonl",
        "RxR/rxr_{split}_guide_enc_xlmr.jsonl",
        "RxR/annotations/rxr_{split}_guide_enc_xlmr.jsonl",
        "RxR/{split}_enc.jsonl",
        "RxR/{split}.jsonl",
    )
    record_type = RxRRecord
    step_limit = 40
    revisits = True
    selection_score = "ndtw"

    def split_places(self, split: str, version: int = 1) -> list[str]:
        published = super().split_places("test_standard_public") if split == "test" else []
        return published + super().split_places(split)

    def downloads(self, version: int = 1) -> list[Part]:
        files = (self.split_places(split)[0].removeprefix("RxR/") for split in self.splits)
        return self.split_downloads((Source(name, f"{BUCKET}/{name}"), None) for name in files)

    def read(self, record: RxRRecord, number: int) -> Iterator[Item]:
        if record.instruction or record.instructions:
            record.instr_encoding = record.instr_encodings = None  # they are XLM-R's, and models take ids for BERT's
        path = first_id(record.path_id, record.trajectory_id)
        if path is not None and record.is_flat and record.language:
            path = f"{path}-{record.language}"
        yield self.item(record, record.read_name(path))

    def walk_record(self, episode: Episode, trajectory: Trajectory, house: House) -> dict[str, Any]:
        return {"instruction_id": number_or_text(episode.instr_id), "path": trajectory.viewpoints}
