"""Trajectory files: each leaderboard's format, and DUET's nested lists."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from typing import Any

import msgspec

from vlnkit.errors import InputError, some
from vlnkit.files.annotations import Id, number_or_text
from vlnkit.utils.reading import PathLike, read_records
from vlnkit.utils.writing import write_json
from vlnkit.world.episode import Decision, Episode, Trajectory
from vlnkit.world.geometry import VIEW_ELEVATIONS, VIEW_HEADINGS, wrap
from vlnkit.world.house import Houses

Step = list[str | int | float | None]
ANGLE = re.compile(r"-?\d{1,3}(\.\d*)?(e-\d+)?")


class _Notes(msgspec.Struct, kw_only=True):
    """What vlnkit may add to a walk. The leaderboards' evaluators do not read it."""

    pre_explored: bool = False
    decisions: list[Decision] = []


class _Run(_Notes):
    """One SOON walk. The object's direction is in turns, with elevation counted from straight down and behind."""

    path: list[Id | Step]
    obj_heading: list[float] = []
    obj_elevation: list[float] = []


class _Entry(_Notes):
    instr_id: Id
    trajectory: list[Id | Step | _Run] | _Run
    official_object: Id | None = msgspec.field(name="predObjId", default=None)
    pred_objid: Id | None = None


def read_trajectories(path: PathLike, episodes: Sequence[Episode], partial: bool = False) -> list[Trajectory]:
    """Read one trajectory for each episode, in the episodes' order, with turns on the spot merged.

    Raises:
        InputError: If an episode is repeated or unknown, or is missing when ``partial`` is false.
    """
    unclaimed = defaultdict(list)
    for episode in reversed(episodes):
        unclaimed[_soon_item(episode), episode.item.path[0]].append(episode.instr_id)
    entries = read_records(path, _Entry, "trajectory file")
    trajectories = [trajectory for entry in entries for trajectory in _trajectories(entry, unclaimed)]
    expected = [episode.instr_id for episode in episodes]
    check_ids(path, [trajectory.instr_id for trajectory in trajectories], expected, partial, "episodes")
    by_id = {trajectory.instr_id: trajectory for trajectory in trajectories}
    return [by_id[instr_id] for instr_id in expected if instr_id in by_id]


def check_ids(path: PathLike, found: Sequence[str], expected: Collection[str], partial: bool, what: str) -> None:
    """Refuse a file that does not answer each expected id exactly once (at most once, if ``partial``)."""
    counts, known = Counter(found), set(expected)
    if not counts:
        raise InputError(f"{path} holds no {what}.")
    if unknown := [name for name in counts if name not in known]:
        raise InputError(f"{path} has unknown {what}: {some(unknown)}. Check the task and the split.")
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"{path} has repeated {what}: {some(repeated)}. Keep one of each.")
    if not partial and (missing := [name for name in expected if name not in counts]):
        raise InputError(
            f"{path} is missing {len(missing):,} of {len(known):,} {what}: {some(missing)}. "
            "Add them, or pass --partial to score this subset."
        )


def write_trajectories(
    path: PathLike,
    trajectories: Sequence[Trajectory],
    episodes: Sequence[Episode],
    houses: Houses,
    probabilities: bool = False,
) -> None:
    """Write the file that the task's leaderboard accepts, in the episodes' order.

    With ``probabilities``, each walk also lists its decisions, for ``vlnkit show``.
    """
    by_id = {trajectory.instr_id: trajectory for trajectory in trajectories}
    entries: dict[str, dict[str, Any]] = {}
    for episode in episodes:
        if (trajectory := by_id.get(episode.instr_id)) is None:
            continue
        item, viewpoints = episode.item, trajectory.viewpoints
        episode.trace(viewpoints, houses[item.scan])
        notes = {"pre_explored": trajectory.pre_explored, "decisions": probabilities and trajectory.decisions}
        notes = {name: value for name, value in notes.items() if value}
        if item.task == "soon":
            name = _soon_item(episode)
            entry = entries.setdefault(name, {"instr_id": number_or_text(name), "trajectory": []})
            entry["trajectory"].append(_run(trajectory) | notes)
            continue
        views = houses[item.scan].views_along(viewpoints, item.heading)
        poses = zip(viewpoints, VIEW_HEADINGS[views].tolist(), VIEW_ELEVATIONS[views].tolist(), strict=True)
        entries[episode.instr_id] = {"instr_id": episode.instr_id, "trajectory": list(poses)} | notes
        if item.task == "reverie":
            entries[episode.instr_id]["predObjId"] = number_or_text(trajectory.object_id)
    write_json(path, list(entries.values()))


def _trajectories(entry: _Entry, unclaimed: dict[tuple[str, str], list[str]]) -> Iterator[Trajectory]:
    name = str(entry.instr_id)
    if isinstance(entry.trajectory, _Run):  # DUET's SOON output names the episode
        yield _soon_trajectory(name, entry.trajectory)
    elif runs := [run for run in entry.trajectory if isinstance(run, _Run)]:
        for run in runs:  # the leaderboard's names the item, and a run belongs to the next episode with its start
            start = "".join(_viewpoints(run.path)[:1])
            waiting = unclaimed[name, start]
            yield _soon_trajectory(waiting.pop() if waiting else f"{name} (a run from {start})", run)
    else:
        chosen = entry.pred_objid if entry.official_object is None else entry.official_object
        object_id = None if chosen is None else str(chosen)
        yield Trajectory(name, _viewpoints(entry.trajectory), object_id, None, entry.pre_explored, entry.decisions)


def _viewpoints(steps: Sequence[Any]) -> list[str]:
    """Flatten ids, ``[viewpoint, heading, elevation]`` poses and lists of ids."""
    lists = [step if isinstance(step, list) else [step] for step in steps if step != []]
    if lists and _is_pose(lists[0]) and len(set(map(len, lists))) == 1:
        lists = [step[:1] for step in lists]
    names = (str(part) for step in lists for part in step if isinstance(part, str) or type(part) is type(step[0]))
    return [viewpoint for viewpoint, _ in groupby(names)]


def _is_pose(step: Step) -> bool:
    """Tell a pose, even with a number for its id or with its angles in quotes, from a list of ids."""
    if all(isinstance(part, str) and part.isdecimal() for part in step):
        return False
    return all(not isinstance(angle, str) or ANGLE.fullmatch(angle) for angle in step[1:])


def _soon_item(episode: Episode) -> str:
    return episode.item.id.rpartition("-")[0] or episode.item.id


def _soon_trajectory(instr_id: str, run: _Run) -> Trajectory:
    pointed = None
    if run.obj_heading and run.obj_elevation:
        pointed = (run.obj_heading[0] * math.tau, run.obj_elevation[0] * math.tau - math.pi)
    return Trajectory(instr_id, _viewpoints(run.path), None, pointed, run.pre_explored, run.decisions)


def _run(trajectory: Trajectory) -> dict[str, Any]:
    # The server needs a point. With no object, an elevation of -pi lies inside no box.
    heading, elevation = trajectory.object_direction or (0.0, -math.pi)
    return {
        "path": [[viewpoint, 0, 0] for viewpoint in trajectory.viewpoints],
        "obj_heading": [heading % math.tau / math.tau],
        "obj_elevation": [(float(wrap(elevation)) + math.pi) / math.tau],
    }
