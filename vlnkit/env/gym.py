"""The environment as a Gymnasium ``Env``, one episode at a time. Importing this registers ``VLN-v0``."""

from typing import Any

import numpy as np

from vlnkit.env.actions import STOP, Action
from vlnkit.env.environment import Environment
from vlnkit.env.observations import Observations
from vlnkit.errors import InputError
from vlnkit.files.annotations import require_answers
from vlnkit.tasks import DEFAULT_TASK
from vlnkit.utils.reading import PathLike
from vlnkit.world.geometry import VIEWS

try:
    import gymnasium
    from gymnasium import spaces
except ImportError as error:
    raise ImportError("This adapter needs Gymnasium. Install it with `pip install gymnasium`.") from error

LARGEST = float(np.finfo(np.float32).max)


class GymEnvironment(gymnasium.Env):
    """Draws an episode at each ``reset``, or takes ``options={"key": index}``.

    Action ``i`` below ``most_candidates`` moves to candidate ``i``. Action ``most_candidates`` stops, and each later
    one stops at an object. One that ``action_mask`` rules out uses up a step without moving, since Gymnasium lets an
    agent take any action of the space.

    Args:
        root: The data root.
        task: The name of a registered task.
        split: A split that has answers, or an annotation file.
        weights: What multiplies progress, success and the change in nDTW in the reward.
        most_candidates: The rows to which candidates are padded. Matterport's viewpoints have at most 13.
        most_objects: The same for objects, on a task that has them.
        environment: More of ``Environment``'s arguments.
    """

    def __init__(
        self,
        root: PathLike,
        task: str = DEFAULT_TASK,
        split: PathLike = "train",
        weights: tuple[float, float, float] = (1.0, 2.0, 1.0),
        most_candidates: int = 16,
        most_objects: int = 100,
        **environment: Any,
    ) -> None:
        self.environment = env = Environment(root, task, split, **environment)
        require_answers([episode.item for episode in env.episodes], env.split)
        if (needed := env.atlas.degrees.max()) > most_candidates:
            raise InputError(f"A viewpoint of {env.split} has {needed} candidates. Raise most_candidates to that.")
        self.weights, self.most_candidates = weights, most_candidates
        self.most_objects = most_objects if env.task.chooses_objects else 0
        self.action_space: spaces.Discrete = spaces.Discrete(most_candidates + 1 + self.most_objects)

        texts = [episode.instruction.text or "" for episode in env.episodes]
        parts: dict[str, spaces.Space] = {
            "instruction": spaces.Text(max(map(len, texts)), charset="".join(sorted(set().union(*texts)))),
            "action_mask": spaces.MultiBinary(int(self.action_space.n)),
            "candidates": _box(most_candidates, 4),
        }
        if views := env.scenery.view_store:
            parts["view_features"] = _box(VIEWS, views.width)
            parts["candidate_features"] = _box(most_candidates, views.width)
        if self.most_objects:
            parts["objects"] = _box(self.most_objects, 4 + env.scenery.object_width)
        self.observation_space: spaces.Dict = spaces.Dict(parts)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        drawn = self.np_random.integers(len(self.environment.episodes))
        return self._show(self.environment.reset([(options or {}).get("key", drawn)]))

    def step(self, action: Any) -> tuple[dict, float, bool, bool, dict]:
        if not self.action_space.contains(action):
            raise InputError(f"The action {action!r} is not in {self.action_space}.")
        env, number = self.environment, int(action)
        if not self._legal[number]:
            taken = Action(None)
        elif number < self.most_candidates:
            taken = Action(number)
        else:
            taken = Action(STOP, number - self.most_candidates - 1 if number > self.most_candidates else None)
        seen = env.step([taken])
        rewards = {name: values.item() for name, values in env.oracle.rewards()._asdict().items()}
        observation, info = self._show(seen or env.observe(env.acted))
        stopped, reward = taken.choice == STOP, float(np.dot(self.weights, [*rewards.values()]))
        return observation, reward, stopped, not (seen or stopped), info | rewards | {"illegal": taken.choice is None}

    def _show(self, seen: Observations) -> tuple[dict[str, Any], dict[str, Any]]:
        one, ways = seen[0], seen.candidates
        if len(one.objects) > self.most_objects:
            raise InputError(f"Viewpoint {one.viewpoint} has {len(one.objects)} objects. Raise most_objects to that.")
        self._legal = np.zeros(self.action_space.n, np.int8)
        self._legal[: len(one.candidates)] = self._legal[self.most_candidates :][: 1 + len(one.objects)] = 1
        tables = {"candidates": np.stack([ways.turn, ways.slope, ways.distance, ways.visited], axis=2)}
        if seen.view_features is not None:
            tables |= {"view_features": seen.view_features, "candidate_features": seen.candidate_features}
        if things := seen.objects:
            tables["objects"] = np.dstack([things.turn, things.slope, things.height, things.width, things.features])
        observation: dict[str, Any] = {"instruction": one.instruction, "action_mask": self._legal.copy()}
        for name, (table,) in tables.items():
            observation[name] = np.zeros(self.observation_space[name].shape or (), np.float32)
            observation[name][: len(table)] = table
        return observation, {"text": one.describe()}


def _box(*shape: int) -> spaces.Box:
    return spaces.Box(-LARGEST, LARGEST, shape, np.float32)


gymnasium.register("VLN-v0", f"{__name__}:GymEnvironment")
