"""Reset and step, for a batch of episodes of any task."""

import operator
import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vlnkit.env.actions import STOP, Action, checked
from vlnkit.env.atlas import Atlas
from vlnkit.env.observations import CandidateArrays, Observations
from vlnkit.env.oracle import Oracle
from vlnkit.env.scenery import Scenery
from vlnkit.env.walks import Walks
from vlnkit.errors import InputError, MissingFileError
from vlnkit.files.boxes import Boxes
from vlnkit.files.features.objects import ObjectStore
from vlnkit.files.root import DataRoot
from vlnkit.perception import inputs
from vlnkit.perception.sentences import DEFAULT_ENCODER
from vlnkit.tasks import DEFAULT_TASK
from vlnkit.utils.reading import PathLike
from vlnkit.world.episode import MOST_STEPS, Trajectory
from vlnkit.world.geometry import VIEW_HEADINGS, wrap

NO_CHOICE = "[No choice]"


class Environment:
    """The episodes of one split, of which a batch walks at a time. The caller owns the loop.

    File names may be absolute, or relative to the root or to the working folder.

    Args:
        root: The data root.
        task: The name of a registered task.
        split: A split or an annotation file. By default the task's unseen validation split.
        step_limit: The number of actions after which an episode ends by itself. By default the task's.
        captions: A folder of LangNav's or NavGPT's captions. True is the root's ``captions``, if it has them.
        view_features: A store, an HDF5 or TSV file, or a folder of LangNav's captions to embed.
        object_features: The same for objects. Without them, objects come from the task's boxes, if it has any.
        pictures: A folder with a folder of panoramas or skyboxes for each house.
        version: REVERIE's data version.
        languages: Keep only the instructions in these, such as ``en`` or ``hi-IN``.
        seed: Decides the order of ``episodes``.

    Attributes:
        episodes: The split's episodes with their answers, shuffled. An observation's key is an index into them.
        listed_episodes: The same in the file's order.
        oracle: The expert and the rewards. It reads the answers, so keep it from a policy that is being scored.
        walking: The rows, since ``reset``, of the agents that have not ended.
        acted: Those that took the last step.
        moved: Those that it moved.
    """

    def __init__(
        self,
        root: PathLike,
        task: str = DEFAULT_TASK,
        split: PathLike | None = None,
        *,
        step_limit: int | None = None,
        captions: PathLike | bool = True,
        view_features: PathLike | None = None,
        object_features: PathLike | None = None,
        pictures: PathLike | None = None,
        version: int = 1,
        languages: Sequence[str] = (),
        seed: int = 0,
    ) -> None:
        self.files = DataRoot(root, task, version, languages)
        self.task = self.files.rules
        self.split = str(split or self.task.val_splits[-1])
        self.step_limit = self.task.step_limit if step_limit is None else step_limit
        if self.step_limit not in range(1, MOST_STEPS):
            raise InputError(f"step_limit must be a whole number from 1 to {MOST_STEPS - 1:,}, not {step_limit}.")
        self.listed_episodes = self.files.episodes(self.split)
        self.episodes = list(self.listed_episodes)
        if wordless := next((episode for episode in self.episodes if not episode.instruction.text), None):
            raise InputError(f"Episode {wordless.instr_id} has only token ids. Give {self.split} the text too.")
        random.Random(seed).shuffle(self.episodes)  # in the file, neighbours share their path

        self.atlas = Atlas(self.files.houses[episode.item.scan] for episode in self.listed_episodes)
        self.scenery = Scenery(
            self.atlas,
            inputs.open_view_features(self.files, view_features, DEFAULT_ENCODER) if view_features else None,
            self._object_source(object_features),
            self._caption_folder(captions),
            self.files.locate("the pictures", pictures, "Check the folder's name.") if pictures else None,
        )
        for episode, place in zip(self.episodes, Walks(self.episodes, self.atlas).places.tolist(), strict=True):
            self.scenery.require(place, f"episode {episode.instr_id}")
        first_places = self.atlas.first_places(list(self.atlas.houses))
        owners = np.repeat(first_places, [house.adjacent.sum() for house in self.atlas.houses.values()])
        self._neighbour_ids = np.append(self.scenery.viewpoints[owners + self.atlas.edges.neighbour[:-1]], "")
        self._largest_house = max(map(len, self.atlas.houses.values()))
        self.oracle = Oracle(self)
        self.reset([])

    def __repr__(self) -> str:
        return f"Environment({self.task.name}, {self.split}, {len(self.episodes):,} episodes)"

    def reset(self, keys: Iterable[int] | None = None) -> Observations:
        """Start the episodes at these indices of ``episodes``, by default all. One may be started several times."""
        chosen = list(range(len(self.episodes)) if keys is None else map(operator.index, keys))
        if wrong := [key for key in chosen if not 0 <= key < len(self.episodes)]:
            raise InputError(f"There is no episode {wrong[0]}. {self.split} has {len(self.episodes):,}, from 0.")
        self._keys = np.array(chosen, int)
        self.walks = Walks([self.episodes[key] for key in chosen], self.atlas)
        self._instructions = np.array([episode.instruction.text for episode in self.walks.episodes], object)
        self.walking = np.arange(len(chosen))
        self.acted, self.moved = self.walking[:0], self.walking[:0]
        self._step = 0
        self._visited = np.zeros((len(chosen), self._largest_house + 1), bool)  # padding reads the last column
        self._visited[self.walking, self.walks.viewpoints] = True
        self._said: dict[int, list[tuple[int, Action]]] = {}
        return self.observe(self.walking)

    def step(self, actions: Sequence[int | Action] | np.ndarray) -> Observations:
        """Take one action for each agent of the last observations, and give what those still walking see.

        Raises:
            InputError: If an action is illegal. It names the episode, and nothing has changed.
        """
        agents, walks = self.walking, self.walks
        choices, spoken = self._checked(actions)
        for agent, action in spoken:
            self._said.setdefault(agent, []).append((len(walks.paths[agent]) - 1, action))
        moving = choices >= 0
        self.acted, self.moved = agents, agents[moving]
        walks.move(self.moved, choices[moving])
        self._visited[self.moved, walks.viewpoints[self.moved]] = True
        self._step += 1
        self.walking = agents[choices != STOP] if self._step < self.step_limit else agents[:0]
        return self.observe(self.walking)

    @property
    def ended(self) -> np.ndarray:
        """For each agent that took the last step, whether that ended its episode."""
        return ~np.isin(self.acted, self.walking)

    @property
    def trajectories(self) -> list[Trajectory]:
        """The walks since ``reset``, in its order."""
        return [self.trajectory(row) for row in range(len(self._keys))]

    def trajectory(self, row: int) -> Trajectory:
        """Give one agent's walk so far. Its note at a viewpoint is all that the policy said there."""
        house, path = self.walks.houses[row], self.walks.paths[row]
        trajectory = Trajectory(self.walks.episodes[row].instr_id, [house.viewpoints[index] for index in path])
        notes: dict[int, list[str]] = {}
        for hops, action in self._said.get(row, ()):
            trajectory.unanswered += action.choice is None
            if note := (f"{NO_CHOICE} {action.note}".strip() if action.choice is None else action.note):
                notes.setdefault(hops, []).append(note)
            if action.object is not None:
                objects = self.scenery.objects_at(self.walks.places.item(row))
                heading, elevation = objects.directions[action.object].tolist()
                trajectory.object_id, trajectory.object_direction = objects.ids[action.object], (heading, elevation)
        trajectory.notes = ["\n".join(notes.get(hops, ())) for hops in range(max(notes, default=-1) + 1)]
        return trajectory

    def _checked(self, given: Any) -> tuple[np.ndarray, list[tuple[int, Action]]]:
        """Give each agent's choice as a number, below STOP for none, and the actions that were more than a number."""
        if not len(self.walking):
            raise InputError("No episode is walking. Call reset() to start some.")
        actions = given.tolist() if hasattr(given, "tolist") else given
        if not isinstance(actions, list | tuple) or len(actions) != len(self.walking):
            found = len(actions) if isinstance(actions, list | tuple) else f"a {type(actions).__name__}"
            raise InputError(f"Give a list with an action for each of the {len(self.walking)} agents, not {found}.")
        choices, spoken = list(actions), []
        for row, count in enumerate(self.atlas.degrees[self.walks.places[self.walking]].tolist()):
            if type(choices[row]) is not int or not STOP <= choices[row] < count:
                agent = self.walking.item(row)
                objects = len(self.scenery.objects_at(self.walks.places.item(agent)).ids)
                action = checked(choices[row], count, objects, self.walks.episodes[agent].instr_id)
                choices[row] = STOP - 1 if action.choice is None else action.choice
                spoken.append((agent, action))
        return np.array(choices), spoken

    def observe(self, agents: np.ndarray) -> Observations:
        """Give what some agents of the last ``reset`` see, even if they have stopped."""
        scenery, edges = self.scenery, self.atlas.edges
        places, keys, headings = self.walks.places[agents], self._keys[agents], VIEW_HEADINGS[self.walks.facing[agents]]
        rows = self.atlas.edges_at(places)
        mask = rows >= 0
        candidates = CandidateArrays(
            mask,
            self._neighbour_ids[rows],
            wrap(edges.heading[rows] - headings[:, None]) * mask,
            edges.elevation[rows],
            edges.length[rows],
            self._visited[agents[:, None], edges.neighbour[rows]],
            edges.view[rows],
        )
        return Observations(
            self._step,
            agents.copy(),
            keys,
            self._instructions[agents],
            scenery.viewpoints[places],
            headings,
            candidates,
            scenery.object_arrays(places, headings) if self.task.chooses_objects else None,
            scenery.view_features(places),
            [scenery.captions[place] for place in places.tolist()],
            scenery.cameras(places),
        )

    def _object_source(self, features: PathLike | None) -> ObjectStore | Boxes | None:
        if features and not self.task.chooses_objects:
            raise InputError(f"{self.task.title} has no objects to choose. Leave object_features out.")
        if features:
            return inputs.open_object_features(self.files, features, DEFAULT_ENCODER)
        return self.files.boxes if self.task.has_boxes else None

    def _caption_folder(self, name: PathLike | bool) -> Path | None:
        if isinstance(name, bool):
            usual = self.files.path / "captions"
            return usual if name and any((usual / f"{scan}.json").exists() for scan in self.atlas.houses) else None
        folder = self.files.locate("the captions", name, "Name the folder that has a <scan>.json for each house.")
        if not folder.is_dir():
            raise MissingFileError(f"{folder} is a file. Name the folder that has a <scan>.json for each house.")
        return folder
