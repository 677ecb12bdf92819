"""What a DataModule derives from its splits: their names in the logs, and their mirror images."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vlnkit.errors import InputError
from vlnkit.tasks import get_task
from vlnkit.world.episode import Episode
from vlnkit.world.mirror import mirror


def logged_names(splits: Sequence[str]) -> dict[str, str]:
    """Name each split, or its file, by the shortest end of its path that no other has."""
    paths = [Path(re.sub(r"\.jsonl?(\.gz)?$", "", split, flags=re.IGNORECASE)).parts for split in splits]
    if len(set(paths)) < len(paths):
        raise InputError(f"Two of val_splits {list(splits)} would log their scores under one name. Rename or drop one.")
    names = {}
    for split, parts in zip(splits, paths, strict=True):
        ends = (parts[-length:] for length in range(1, len(parts) + 1))
        own = (end for end in ends if sum(other[-len(end) :] == end for other in paths) == 1)
        names[split] = "/".join(next(own, parts))
    return names


class WithMirrors(Sequence[Episode]):
    """Episodes, and then their mirror images, made when drawn. One that has none comes again, to keep its weight."""

    def __init__(self, episodes: Sequence[Episode]) -> None:
        if silent := next((episode for episode in episodes if episode.instruction.text is None), None):
            raise InputError(f"Episode {silent.instr_id} has no text to mirror. Give it text, or turn mirror off.")
        if not any(map(_can_mirror, episodes)):
            raise InputError("mirror exchanges the English words left and right, but no instruction is in English.")
        self.episodes = episodes

    def __len__(self) -> int:
        return 2 * len(self.episodes)

    def __getitem__(self, place: Any) -> Any:
        if place < len(self.episodes):
            return self.episodes[place]
        episode = self.episodes[place - len(self.episodes)]
        return mirror(episode) if _can_mirror(episode) else episode


def _can_mirror(episode: Episode) -> bool:
    return get_task(episode.item.task).can_mirror(episode)
