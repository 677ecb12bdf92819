"""Trajectory files: each leaderboard's format, and those of other programs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import msgspec

from vlnkit.errors import InputError, check_ids, some
from vlnkit.files.record_files import write_records
from vlnkit.tasks import Task, get_task
from vlnkit.tasks.records import WalkRecord
from vlnkit.utils.garbage_collection import in_bulk
from vlnkit.utils.progress import say
from vlnkit.utils.reading import Entry, PathLike, decode_entry, read_entries
from vlnkit.world.episode import Episode, Trajectory
from vlnkit.world.house import House

KIND = "trajectory file"


@in_bulk()
def read_trajectories(path: PathLike, episodes: Sequence[Episode], partial: bool = False) -> list[Trajectory]:
    """Read one trajectory for each episode, in the episodes' order, with turns on the spot merged.

    Args:
        path: The file.
        episodes: Those of one task.
        partial: Give the walks that both have, even if the file lacks some episodes or has others.

    Raises:
        InputError: If an episode is repeated or, without ``partial``, is missing or unknown.
    """
    task = _task_of(episodes)
    trajectories = list(task.read_submission(_records(path, task), episodes))
    expected = [episode.instr_id for episode in episodes]
    if others := check_ids(path, (trajectory.instr_id for trajectory in trajectories), expected, partial, "episodes"):
        say(f"Left out {others:,} of the {len(trajectories):,} walks in {path}, which are not in this split.")
    by_id = {trajectory.instr_id: trajectory for trajectory in trajectories}
    return [by_id[instr_id] for instr_id in expected if instr_id in by_id]


def write_trajectories(
    path: PathLike,
    trajectories: Sequence[Trajectory],
    episodes: Sequence[Episode],
    houses: Mapping[str, House],
    probabilities: bool = False,
) -> None:
    """Write the file that the task's leaderboard accepts, in the episodes' order.

    With ``probabilities``, each walk also lists its decisions, for ``vlnkit show``.
    """
    by_id = {walk.instr_id: walk if probabilities else replace(walk, decisions=[]) for walk in trajectories}
    walks = [(episode, by_id[episode.instr_id]) for episode in episodes if episode.instr_id in by_id]
    if len(walks) != len(trajectories):
        raise InputError(f"Cannot write {path}: each trajectory needs an episode of its own, with its instr_id.")
    for episode, walk in walks:
        episode.trace(walk.viewpoints, houses[episode.item.scan])
    write_records(path, _task_of(episodes).submission(walks, houses))


def _task_of(episodes: Sequence[Episode]) -> Task:
    names = {episode.item.task for episode in episodes}
    if len(names) != 1:
        raise InputError(f"A {KIND} is for the episodes of one task, but these are of {some(sorted(names)) or 'none'}.")
    return get_task(names.pop())


def _records(path: PathLike, task: Task) -> Iterator[WalkRecord]:
    entries = [*map(_with_field, read_entries(path, KIND, task.walk_type.__struct_encode_fields__))]
    for number, entry in enumerate(entries):
        record = decode_entry(entries, number, task.walk_type, path, KIND)
        if record.episode_id is None:
            record.instr_id = entry.key
        if record.episode_id is not None and record.steps is not None:
            yield record
        elif number or len(entries) == 1 or not _holds_scores(entry):
            raise InputError(
                f"{path}: entry {entry.key or number + 1} has the fields {some(entry.fields, 12)}. A walk needs "
                "instr_id (or inst_idx, or instruction_id) and trajectory (or pred_path, or path without a scan)."
            )


def _with_field(entry: Entry) -> Entry:
    """Make a record of a bare list of steps under an id."""
    if entry.key is None or not re.match(rb"\[\s*[^\s{]", memoryview(entry.content)):
        return entry
    return Entry(msgspec.Raw(b'{"trajectory":%b}' % bytes(entry.content)), entry.key)


def _holds_scores(entry: Entry) -> bool:
    """Say whether an entry is all numbers. Some programs put their scores before their walks."""
    return all(bytes(value)[:1] in b"-0123456789" for value in entry.fields.values())
