"""One HTML file of scores and episodes to explore, which needs no other file and no network."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from vlnkit.errors import InputError, some
from vlnkit.tasks import Task, get_task
from vlnkit.utils.outputs import check_output, remember_output
from vlnkit.utils.reading import PathLike
from vlnkit.utils.writing import write_text
from vlnkit.viz.scores import OUTCOMES, Scorer, Scores, outcome, scores_of, success_scores
from vlnkit.viz.sights import PICTURE_LIMIT, Camera, Place, captions_at, panoramas_at
from vlnkit.world.episode import Episode, Trajectory
from vlnkit.world.floors import floors_of
from vlnkit.world.house import House

Table = Mapping[str, Mapping[str, float]]  # from a row's name to its scores
Record = dict[str, Any]  # what the page's scripts read, where a viewpoint is its row in the house

SCRIPTS = ("common", "state", "map", "choices", "episode", "filters", "list", "scores", "main")
COUNTS = {"episodes": "Episodes", "unanswered": "Unanswered steps", "pre_explored": "Pre-explored"}
SPEAKER_HEADINGS = {"cider": "CIDEr", "unique": "Unique share"}


@dataclass(repr=False)
class Report:
    """The page that ``vlnkit show`` writes. A notebook displays it, and all text in it is shown as it is given.

    Attributes:
        episodes: Those that a run has no trajectory for are left out, so that both runs are scored on the same ones.
        houses: By name.
        runs: One or two lists of trajectories, by name.
        score: ``vlnkit.metrics.score_trajectory``, or None for a page without scores.
        title: The page's heading.
        summary: A paragraph under it. Further paragraphs, after blank lines, go below the episodes.
        tables: Tables of scores by heading, in place of the runs' means. All but the first go below the episodes.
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
        if not self._shared():
            raise InputError(f"{' and '.join(self.runs)} have no episode in common, so they cannot be compared.")

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the page. Without ``overwrite``, it replaces no file but an earlier report."""
        check_output(path, overwrite, command="show")
        write_text(Path(path).expanduser(), self.html())
        remember_output(path, "show")

    def html(self) -> str:
        """Give the page."""
        names = ("page.html", "page.css", *(f"{name}.js" for name in SCRIPTS))
        page, style, *scripts = ((files("vlnkit.viz") / "page" / name).read_text("utf-8") for name in names)
        data = msgspec.json.encode(self._data()).decode().replace("<", "\\u003c")  # no text can end the element
        return Template(page).substitute(title=escape(self.title), style=style, script="\n".join(scripts), data=data)

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 800px; border: 1px solid #8885"
        return (
            f'<iframe title="Report" sandbox="allow-scripts" style="{style}" srcdoc="{escape(self.html())}"></iframe>'
        )

    def _shared(self) -> list[Episode]:
        ids = set.intersection(*({walk.instr_id for walk in walks} for walks in self.runs.values()))
        return [episode for episode in self.episodes if episode.instr_id in ids]

    def _data(self) -> Record:
        episodes = self._shared()
        by_id = {name: {walk.instr_id: walk for walk in walks} for name, walks in self.runs.items()}
        runs = {name: [walks[episode.instr_id] for episode in episodes] for name, walks in by_id.items()}
        scores, records = {}, {}
        for name, walks in runs.items():
            try:
                records[name] = list(map(self._walk, walks, episodes))
                scores[name] = scores_of(walks, episodes, self.houses, self.score)
            except InputError as error:
                raise InputError(f"{name}: {error}") from None
        # Success means the same for both runs, so an object counts only if both name objects.
        needed = [success_scores(episode, rows) for episode, *rows in zip(episodes, *scores.values(), strict=True)]
        for name, walks in runs.items():
            for record, walk, row, its_needed in zip(records[name], walks, scores[name], needed, strict=True):
                record |= {"scores": row, "outcome": outcome(walk, row, its_needed)}

        task = get_task(episodes[0].item.task)
        names = dict.fromkeys(name for rows in scores.values() for row in rows for name in row)
        decisive = [name for name in names if any(name in one for one in needed)]
        means = {name: _means(walks, scores[name]) for name, walks in runs.items()}
        passed = dict.fromkeys(
            (self.houses[episode.item.scan], viewpoint)
            for episode, *walks in zip(episodes, *runs.values(), strict=True)
            for walk in walks
            for viewpoint in walk.viewpoints
        )
        captions = captions_at(Path(self.captions), passed) if self.captions else {}
        pictures = panoramas_at(self.camera, [*passed], self.picture_limit) if self.camera else {}
        scans = {scan: number for number, scan in enumerate(dict.fromkeys(one.item.scan for one in episodes))}
        return {
            "summary": self.summary,
            "remarks": self._remarks(task, len(episodes), [*names], decisive),
            "tables": [_table(name, table, task) for name, table in (self.tables or {"": means}).items()],
            "scores": [{"key": name, "heading": task.heading(name)} for name in names],
            "mainScore": task.selection_score,
            "successScores": decisive,
            "outcomes": OUTCOMES,
            "hasPictures": bool(self.camera),
            "houses": [self._house(self.houses[scan], captions, pictures) for scan in scans],
            "episodes": [self._episode(episode) | {"house": scans[episode.item.scan]} for episode in episodes],
            "runs": [{"name": name, "walks": run} for name, run in records.items()],
        }

    def _remarks(self, task: Task, shown: int, measured: list[str], decisive: list[str]) -> list[str]:
        """Say which episodes count, and what success means, where that is not plain."""
        remarks = []
        if shown < (every := len({walk.instr_id for walks in self.runs.values() for walk in walks})):
            remarks.append(f"Only the {shown:,} of {every:,} episodes that both runs have are shown and scored.")
        if task.object_scores and "sr" in measured:
            remarks.append(
                "Success needs the right place and the right object."
                if task.object_scores[0] in decisive
                else "A run names no object, so success needs only the right place."
            )
        return remarks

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
            "language": item.language,
            "hint": _hint(episode),
            "dialogue": item.dialogue,
            "heading": round(item.heading, 3),
            "reference": house.rows(item.path, owner),
            "goals": house.rows(target.viewpoints if target and target.viewpoints else item.path[1:][-1:], owner),
            "region": house.rows(item.goals, owner),
            "notes": [*(notes | dict(self.notes.get(episode.instr_id, {}))).items()],
        }

    def _walk(self, walk: Trajectory, episode: Episode) -> Record:
        house, chosen = self.houses[episode.item.scan], None
        if walk.object_id is not None:
            chosen = f"Chose {_object(self.object_names.get(house.name, {}).get(walk.object_id), walk.object_id)}"
        elif walk.object_direction and walk.names_object:
            bearing, elevation = map(math.degrees, walk.object_direction)
            chosen = f"Pointed to heading {bearing % 360:.0f}°, elevation {elevation:.0f}°"
        return {
            "path": episode.trace(walk.viewpoints, house),
            "object": chosen,
            "preExplored": walk.pre_explored,
            "decisions": _decisions(walk, house),
            "notes": walk.notes,
            "unanswered": walk.unanswered,
        }


def _hint(episode: Episode) -> str | None:
    """Give what an instruction says before it quotes its dialogue, which the page shows turn by turn."""
    if not episode.item.dialogue:
        return None
    return re.split(re.escape(": ".join(episode.item.dialogue[0])), episode.instruction.text or "", flags=re.I)[0]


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


def _means(walks: Sequence[Trajectory], rows: Sequence[Scores]) -> dict[str, float]:
    """Average the scores that every scored episode has, so that each mean is over the same ones."""
    scored = [row for row in rows if row] or rows
    names = [name for name in scored[0] if all(name in row for row in scored)]
    means = {name: math.fsum(row[name] for row in scored) / len(scored) for name in names}
    unanswered = sum(walk.unanswered for walk in walks)
    return {"episodes": len(scored), **means} | ({"unanswered": unanswered} if unanswered else {})


def _table(title: str, table: Table, task: Task) -> Record:
    def cell(scores: Scores, name: str) -> str:
        if name in COUNTS:
            return f"{scores[name]:,.0f}" if name in scores else ""
        return f"{scores[name]:z,.2f}" if name in scores else "\N{EN DASH}"

    names = list(dict.fromkeys(name for scores in table.values() for name in scores))
    headings = [(COUNTS | SPEAKER_HEADINGS).get(name) or task.heading(name) for name in names]
    rows = [[row, *(cell(scores, name) for name in names)] for row, scores in table.items()]
    return {"title": title, "headings": headings, "rows": rows}
