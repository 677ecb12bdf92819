"""One HTML file of scores and episodes to explore, which needs no other file and no network."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from vlnkit.errors import InputError, some
from vlnkit.utils.reading import PathLike
from vlnkit.utils.writing import write_text
from vlnkit.viz.scores import OUTCOMES, Scorer, heading, outcome, scores_of
from vlnkit.viz.sights import PICTURE_LIMIT, Camera, Place, captions_at, panoramas_at
from vlnkit.world.episode import Episode, Trajectory
from vlnkit.world.floors import floors_of
from vlnkit.world.house import House

Table = Mapping[str, Mapping[str, float]]  # from a row's name to its scores
Record = dict[str, Any]  # what the page's scripts read, where a viewpoint is its row in the house

SCRIPTS = ("common.js", "map.js", "choices.js", "episode.js", "list.js", "main.js")


@dataclass(repr=False)
class Report:
    """The page that ``vlnkit show`` writes. A notebook displays it, and all text in it is shown as it is given.

    Attributes:
        episodes: Those that no run has a trajectory for are left out.
        houses: By name.
        runs: One or two lists of trajectories, by name.
        score: ``vlnkit.metrics.score_trajectory``, or None for a page without scores.
        title: The page's heading.
        summary: A paragraph under it.
        tables: Tables of scores by heading, in place of the runs' means.
        notes: For some episode ids, texts to put under the instruction, by heading.
        labels: For some houses, text to put at some viewpoints.
        object_names: For some houses, the name of each object id.
        captions: A folder of LangNav's caption files.
        camera: Gives the views at a house's viewpoint, as uint8 RGB ``[36, height, width, 3]``.
        picture_limit: The megabytes that panoramas may add to the file. Earlier episodes get theirs first.
    """

    episodes: Sequence[Episode]
    houses: Mapping[str, House]
    runs: Mapping[str, Sequence[Trajectory]]
    score: Scorer | None
    _: KW_ONLY
    title: str = "vlnkit"
    summary: str = ""
    tables: Mapping[str, Table] | None = None
    notes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    labels: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    object_names: Mapping[str, Mapping[str, str | None]] = field(default_factory=dict)
    captions: PathLike | None = None
    camera: Camera | None = None
    picture_limit: float = PICTURE_LIMIT

    def __post_init__(self) -> None:
        if len(self.runs) not in (1, 2):
            raise InputError(f"A report shows one run or compares two, but was given {len(self.runs)}.")
        known = {episode.instr_id for episode in self.episodes}
        for name, walks in self.runs.items():
            ids = {walk.instr_id for walk in walks}
            if unknown := sorted(ids - known):
                raise InputError(f"{name} has trajectories for unknown episodes: {some(unknown)}. Check the split.")
            if not 0 < len(ids) == len(walks):
                raise InputError(f"{name} needs at least one trajectory, and at most one for each episode.")

    def save(self, path: PathLike) -> None:
        """Write the page."""
        write_text(path, self.html())

    def html(self) -> str:
        """Give the page."""
        assets = files("vlnkit.viz") / "page"
        page, style, *scripts = ((assets / name).read_text("utf-8") for name in ("page.html", "page.css", *SCRIPTS))
        data = msgspec.json.encode(self._data()).decode().replace("<", "\\u003c")  # no text can end the element
        return Template(page).substitute(title=escape(self.title), style=style, script="\n".join(scripts), data=data)

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 800px; border: 1px solid #8885"
        return (
            f'<iframe title="Report" sandbox="allow-scripts" style="{style}" srcdoc="{escape(self.html())}"></iframe>'
        )

    def _data(self) -> Record:
        runs = {name: {walk.instr_id: walk for walk in walks} for name, walks in self.runs.items()}
        episodes = [episode for episode in self.episodes if any(episode.instr_id in run for run in runs.values())]
        walks = {name: [self._walk(name, run.get(one.instr_id), one) for one in episodes] for name, run in runs.items()}
        means = {name: _means([walk["scores"] for walk in run if walk]) for name, run in walks.items()}
        names = dict.fromkeys(name for scores in means.values() for name in scores if name != "episodes")
        passed = dict.fromkeys(
            (self.houses[episode.item.scan], viewpoint)
            for episode in episodes
            for run in runs.values()
            if episode.instr_id in run
            for viewpoint in run[episode.instr_id].viewpoints
        )
        captions = captions_at(Path(self.captions), passed) if self.captions else {}
        pictures = panoramas_at(self.camera, [*passed], self.picture_limit) if self.camera else {}
        scans = {scan: number for number, scan in enumerate(dict.fromkeys(one.item.scan for one in episodes))}
        return {
            "title": self.title,
            "summary": self.summary,
            "tables": [_table(name, table) for name, table in (self.tables or {"": means}).items()],
            "scores": [{"key": name, "heading": heading(name)} for name in names],
            "outcomes": OUTCOMES,
            "hasPictures": bool(self.camera),
            "houses": [self._house(self.houses[scan], captions, pictures) for scan in scans],
            "episodes": [self._episode(episode) | {"house": scans[episode.item.scan]} for episode in episodes],
            "runs": [{"name": name, "walks": run} for name, run in walks.items()],
        }

    def _house(self, house: House, captions: Mapping[Place, list[str]], pictures: Mapping[Place, str]) -> Record:
        labels, sight = self.labels.get(house.name, {}), house.sightlines
        columns = (house.positions.round(3), floors_of(house), sight.neighbour, sight.view)
        rows = zip(house.viewpoints, *(column.tolist() for column in columns), strict=True)
        viewpoints = [
            {
                "id": viewpoint,
                "position": position,
                "floor": floor,
                "neighbours": [row for row in neighbours if row >= 0],
                "views": [view for row, view in zip(neighbours, views, strict=True) if row >= 0],
                "label": labels.get(viewpoint),
                "captions": captions.get((house, viewpoint)),
                "picture": pictures.get((house, viewpoint)),
            }
            for viewpoint, position, floor, neighbours, views in rows
        ]
        return {"name": house.name, "viewpoints": viewpoints}

    def _episode(self, episode: Episode) -> Record:
        item, target = episode.item, episode.item.target
        house, owner = self.houses[item.scan], f"Episode {episode.instr_id}"
        notes = {"Target": _object(target.name, target.id)} if target and (target.name or target.id) else {}
        return {
            "id": episode.instr_id,
            "text": episode.instruction.text,
            "heading": round(item.heading, 3),
            "reference": house.rows(item.path, owner),
            "goals": house.rows(target.viewpoints if target and target.viewpoints else item.path[1:][-1:], owner),
            "notes": [*(notes | dict(self.notes.get(episode.instr_id, {}))).items()],
        }

    def _walk(self, run: str, walk: Trajectory | None, episode: Episode) -> Record | None:
        if walk is None:
            return None
        house, chosen = self.houses[episode.item.scan], None
        try:
            path, decisions = episode.trace(walk.viewpoints, house), _decisions(walk, house)
        except InputError as error:
            raise InputError(f"{run}: {error}") from None
        scores = scores_of(walk, episode, house, self.score)
        if walk.object_id is not None:
            chosen = f"Chose {_object(self.object_names.get(house.name, {}).get(walk.object_id), walk.object_id)}"
        elif walk.object_direction and abs(walk.object_direction[1]) <= math.pi / 2:  # files say "nothing" with -pi
            bearing, elevation = map(math.degrees, walk.object_direction)
            chosen = f"Pointed to heading {bearing % 360:.0f}°, elevation {elevation:.0f}°"
        return {
            "path": path,
            "scores": {name: float(value) for name, value in scores.items()},
            "outcome": outcome(scores),
            "object": chosen,
            "preExplored": walk.pre_explored,
            "decisions": decisions,
        }


def _decisions(walk: Trajectory, house: House) -> list[tuple[int, float, list[int], list[float]]]:
    """Give each decision's step in the walk, its probability of stopping, and its moves with theirs."""
    decisions, step = [], 0
    for number, decision in enumerate(walk.decisions, start=1):
        owner = f"Episode {walk.instr_id}, decision {number}"
        try:
            step = walk.viewpoints.index(decision.viewpoint, step)
        except ValueError:
            raise InputError(f"{owner} is at {decision.viewpoint}, which the walk does not come to next.") from None
        stop, *moves = shares = [float(share) for share in (decision.stop, *decision.moves.values())]
        if not all(0 <= share <= 1 for share in shares):
            raise InputError(f"{owner} has a probability outside 0 to 1. Give probabilities, not logits.")
        decisions.append((step, stop, house.rows([*decision.moves], owner), moves))
    return decisions


def _object(name: str | None, object_id: str | None) -> str:
    return f"{name} (object {object_id})" if name and object_id else name or f"object {object_id}"


def _means(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    scored = [row for row in rows if row] or rows
    return {"episodes": len(scored)} | {
        name: math.fsum(row[name] for row in scored) / len(scored) for name in scored[0]
    }


def _table(title: str, table: Table) -> Record:
    names = list(dict.fromkeys(name for scores in table.values() for name in scores))
    rows = [
        [row, *(f"{scores[name]:,.{0 if name == 'episodes' else 2}f}" if name in scores else "" for name in names)]
        for row, scores in table.items()
    ]
    return {"title": title, "headings": [heading(name) for name in names], "rows": rows}
