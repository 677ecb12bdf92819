"""What a task is. The defaults are those of R2R, so that a new task states only what differs."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from vlnkit.errors import InputError
from vlnkit.tasks.measures import SplLength, Walk
from vlnkit.tasks.records import ItemRecord, WalkRecord, extras_of, first_id, number_or_text, read_path
from vlnkit.tasks.sources import Part, Source
from vlnkit.world.episode import Episode, Item, Trajectory
from vlnkit.world.geometry import VIEW_ELEVATIONS, VIEW_HEADINGS
from vlnkit.world.house import House
from vlnkit.world.mirror import is_english
from vlnkit.world.target import Target

if TYPE_CHECKING:
    from vlnkit.files.root import DataRoot


class Task:
    """A benchmark. Subclass it, and ``register`` the subclass.

    Attributes:
        name: What ``--task`` and ``Item.task`` call it, in lower case.
        splits: The benchmark's splits, with the training split first.
        val_splits: Those that are scored. The last is in unseen houses, as is every split that comes after it.
        training_subsets: Splits that are scored although they are drawn from the training split.
        files: Where a split may lie under a data root, with ``{title}`` and ``{split}`` in place of those.
        versions: The editions of its data.
        made_from: A task from whose splits ``make_items`` makes those that have no file.
        record_type: The fields of an annotation record.
        walk_type: The fields of a trajectory record.
        marks: Fields that only this task's annotation files have.
        step_limit: The most decisions in an episode.
        teacher: Whether the teacher walks the annotated ``path``, or the shortest way to the ``goal``.
        revisits: Whether annotated paths are roundabout, and may pass a viewpoint twice.
        chooses_objects: Whether an episode ends with choosing an object.
        has_boxes: Whether the objects are those of REVERIE's boxes, so that captions can describe them.
        most_objects: How many objects a viewpoint shows in training.
        score_names: Its scores, in the order in which they are shown. ``sr`` says which episodes succeed.
        selection_score: The one that picks the best checkpoint. Higher must be better.
        object_scores: Those that a run which names no object does not measure. The first says if it is the right one.
        lower_is_better: The scores that a better agent lowers.
        in_metres: The scores that are not in percent.
    """

    name: ClassVar[str]
    splits: ClassVar[tuple[str, ...]] = ("train", "val_seen", "val_unseen", "test")
    val_splits: ClassVar[tuple[str, ...]] = ("val_seen", "val_unseen")
    training_subsets: ClassVar[tuple[str, ...]] = ("train", "val_train_seen", "val_train")
    files: ClassVar[tuple[str, ...]] = (
        "{title}/{title}_{split}.json",
        "{title}/{title}_{split}_enc.json",
        "{title}/annotations/{title}_{split}_enc.json",
    )
    versions: ClassVar[tuple[int, ...]] = (1,)
    made_from: ClassVar[str | None] = None
    record_type: ClassVar[type[ItemRecord]] = ItemRecord
    walk_type: ClassVar[type[WalkRecord]] = WalkRecord
    marks: ClassVar[tuple[str, ...]] = ()
    step_limit: ClassVar[int] = 15
    teacher: ClassVar[Literal["path", "goal"]] = "path"
    revisits: ClassVar[bool] = False
    chooses_objects: ClassVar[bool] = False
    has_boxes: ClassVar[bool] = False
    most_objects: ClassVar[int] = 20
    score_names: ClassVar[tuple[str, ...]] = ("tl", "ne", "osr", "sr", "spl", "ndtw", "sdtw", "cls")
    selection_score: ClassVar[str] = "spl"
    object_scores: ClassVar[tuple[str, ...]] = ()
    lower_is_better: ClassVar[tuple[str, ...]] = ("tl", "ne")
    in_metres: ClassVar[tuple[str, ...]] = ("tl", "ne")

    @property
    def title(self) -> str:
        """Its name in prose and in file names. By default it is the class's."""
        return type(self).__name__

    @property
    def unseen_splits(self) -> tuple[str, ...]:
        """The splits whose houses training must not visit."""
        return self.splits[self.splits.index(self.val_splits[-1]) :]

    # Files

    def split_places(self, split: str, version: int = 1) -> list[str]:
        """List where a split's annotations may lie under a data root, the publishers' place first."""
        return [pattern.format(title=self.title, split=split) for pattern in self.files]

    def downloads(self, version: int = 1) -> list[Part]:
        """List what ``vlnkit download`` fetches for it, beside the houses."""
        return []

    def split_downloads(
        self, published: Iterable[tuple[Source, str | None]], inside: str = "", version: int = 1
    ) -> list[Part]:
        """Give the downloads of ``splits``, from each one's source and SHA-256."""
        places = (self.split_places(split, version) for split in self.splits)
        pairs = zip(places, published, strict=True)
        return [Part(place, *source, inside, elsewhere=others) for (place, *others), source in pairs]

    # Annotations

    def read(self, record: Any, number: int) -> Iterator[Item]:
        """Give the items of a file's ``number``-th record. An ``InputError`` goes on from "item 7 ..."."""
        yield self.item(record, record.read_name(record.path_id, record.id))

    def item(self, record: ItemRecord, name: str, **more: Any) -> Item:
        """Make an item from a record's usual fields, and ``more`` of the item's."""
        where = record.read_scan(), read_path(record.path), record.read_heading()
        marks: dict[str, Any] = {"pre_explored": record.pre_explored, "language": record.language}
        return Item(self.name, name, *where, record.read_instructions(), **marks | more)

    def record(self, item: Item) -> dict[str, Any]:
        """Give an item as an annotation file holds it."""
        record = {"path_id": number_or_text(item.id), "scan": item.scan, "path": item.path, "heading": item.heading}
        marks = {"pre_explored": item.pre_explored, "language": item.language}
        return record | {name: mark for name, mark in marks.items() if mark} | {"instructions": item.references}

    def make_items(self, items: Sequence[Item], houses: Mapping[str, House]) -> list[Item]:
        """Make a split from the same split of the task ``made_from``."""
        raise NotImplementedError

    def complete(self, item: Item, root: "DataRoot") -> Item:
        """Add to an item what only the root's other files can say. An ``InputError`` goes on from "item 7 ..."."""
        return item

    # Scores

    def score(
        self, trajectory: Trajectory, episode: Episode, house: House, spl_length: SplLength = "shortest"
    ) -> dict[str, float]:
        """Give one episode's ``score_names``."""
        if not episode.item.has_answer:
            raise InputError(f"Episode {episode.instr_id} has only a start, so only a leaderboard can score it.")
        measured = self.measure(Walk(trajectory, episode, house, spl_length))
        return {name: float(measured[name]) for name in self.score_names}

    def measure(self, walk: Walk) -> dict[str, float]:
        """Work out at least ``score_names``. Override this to add a score."""
        arrival = walk.arrival()
        return arrival | walk.fidelity(arrival["sr"] > 0)

    def measured(self, trajectories: Iterable[Any]) -> tuple[str, ...]:
        """Give the scores that a run measures."""
        if any(trajectory.names_object for trajectory in trajectories):
            return self.score_names
        return tuple(name for name in self.score_names if name not in self.object_scores)

    def heading(self, score: str) -> str:
        """Give a score's name as papers print it."""
        return score.upper().replace("_", "-").replace("NDTW", "nDTW") + (" (m)" if score in self.in_metres else "")

    # Trajectory files

    def submission(self, walks: Sequence[tuple[Episode, Trajectory]], houses: Mapping[str, House]) -> list[Any]:
        """Give the records of the file that the task's leaderboard accepts."""
        return [self.walk_record(episode, walk, houses[episode.item.scan]) | extras_of(walk) for episode, walk in walks]

    def walk_record(self, episode: Episode, trajectory: Trajectory, house: House) -> dict[str, Any]:
        """Give one of those records."""
        views = house.views_along(trajectory.viewpoints, episode.item.heading)
        poses = zip(trajectory.viewpoints, VIEW_HEADINGS[views].tolist(), VIEW_ELEVATIONS[views].tolist(), strict=True)
        return {"instr_id": episode.instr_id, "trajectory": list(poses)}

    def read_submission(self, records: Iterable[Any], episodes: Sequence[Episode]) -> Iterator[Trajectory]:
        """Give the trajectories of a file's records, each of which has an id and steps."""
        for record in records:
            chosen = first_id(record.official_object, record.pred_objid)
            yield record.to_trajectory(record.episode_id, record.steps, object_id=chosen)

    # Training

    def can_mirror(self, episode: Episode) -> bool:
        """Say whether left and right can be exchanged in an episode's words, which needs English."""
        language = episode.item.language
        return language.lower().startswith("en") if language else is_english(episode.instruction.text or "")

    def redraw_goal(self, item: Item, house: House, random: np.random.Generator) -> Item:
        """Send a training episode to any viewpoint that sees its target."""
        if not item.target:
            return item
        distances = house.distances[house.index(item.path[0])]
        goals = [goal for goal in item.target.viewpoints if distances[house.index(goal)] < math.inf] or item.path[-1:]
        return replace(item, path=house.shortest_path(item.path[0], goals[random.integers(len(goals))]))

    def redraw_start(self, item: Item, random: np.random.Generator) -> Item:
        """Redraw whatever the task leaves open about the start of a training episode."""
        return item

    # New items, for augmentation

    def targets(self, root: "DataRoot", training: Sequence[Item], houses: Sequence[House]) -> dict[str, list[Target]]:
        """Give what a new item may ask for in each house. A task without targets lists no house."""
        return {}

    def new_item(
        self, name: str, house: House, path: tuple[str, ...], target: Target | None, random: np.random.Generator
    ) -> Item:
        """Make an item, without instructions, for a sampled path."""
        return Item(self.name, name, house.name, path, round(random.uniform(0, math.tau), 3), target=target)
