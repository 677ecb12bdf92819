"""The labels that the agent imitates. Only these functions, the losses and the scores know the goal."""

import numpy as np

from vlnkit.data.batch import Batch
from vlnkit.env.map_steps import STOP, Steps
from vlnkit.env.waypoints import next_waypoint
from vlnkit.errors import InputError
from vlnkit.tasks import get_task

NO_LABEL = -100  # what cross-entropy ignores


def require_goals(batch: Batch) -> None:
    """Refuse episodes without an answer, in which the expert would take the start for the goal."""
    for episode in batch.episodes:
        if not episode.item.has_answer:
            raise InputError(
                f"The goal of episode {episode.instr_id} is withheld, so it has no expert. "
                "Walk it in the mode greedy or sample."
            )


def task_labels(batch: Batch, steps: Steps, teaching: bool) -> np.ndarray:
    """Give each decision the label of its own task's expert, on the teacher's walk or on the agent's own, ``[D]``."""
    tasks = [get_task(item.task) for item in batch.items]
    on_path = np.array([task.revisits or (teaching and task.teacher == "path") for task in tasks])[steps.episode]
    labels = np.full(len(steps), NO_LABEL)
    for expert, rows in ((next_on_path, on_path), (pseudo_demonstrator, ~on_path)):
        if rows.any():
            labels[rows] = expert(batch, steps if rows.all() else steps[rows])
    return labels


def next_on_path(batch: Batch, steps: Steps) -> np.ndarray:
    """Give the slot that leads on along the annotated path, or STOP at its end, ``[D]``.

    That is the path's first unvisited viewpoint. Where the task has revisits, it is the way to ``next_waypoint``.
    """
    labels, choices = np.full(len(steps), STOP), steps.choices
    choices[:, STOP] = False
    for row in np.flatnonzero(~steps.revisits):
        item = batch.episodes[steps.episode[row]].item
        slots = dict(zip(steps.nodes[row, choices[row]].tolist(), choices[row].nonzero()[0].tolist(), strict=True))
        path = map(batch.scenes.houses[item.scan].index, item.path)
        labels[row] = next((slots[viewpoint] for viewpoint in path if viewpoint in slots), STOP)
    if steps.revisits.any():
        looping = steps[steps.revisits]
        waypoints = _destinations(batch, looping)
        direct = choices[steps.revisits] & (looping.nodes == waypoints[:, None])
        labels[steps.revisits] = np.where(direct.any(axis=1), direct.argmax(axis=1), _lead(batch, looping, waypoints))
    return labels


def pseudo_demonstrator(batch: Batch, steps: Steps) -> np.ndarray:
    """Give STOP at the goal, and elsewhere the choice on the shortest way there, ``[D]``."""
    return _lead(batch, steps, _goals(batch, steps))


def local_labels(batch: Batch, steps: Steps, labels: np.ndarray) -> np.ndarray:
    """Turn slots into the local branch's choices: that neighbour, or else the one that leads the same way, ``[D]``."""
    costs = np.take_along_axis(_detours(batch, steps, _destinations(batch, steps)), steps.candidates, axis=1)
    costs[steps.candidates == labels[:, None]] = -np.inf
    costs[steps.candidates == 0] = np.inf
    return np.where(labels > STOP, 1 + costs.argmin(axis=1), labels)


def object_labels(batch: Batch, steps: Steps) -> np.ndarray:
    """Give the target's place among the objects shown, or NO_LABEL where it is not one of them, ``[D]``."""
    labels = np.full(len(steps), NO_LABEL)
    for row, (episode, here) in enumerate(zip(steps.episode.tolist(), steps.viewpoint, strict=True)):
        item = batch.episodes[episode].item
        viewpoint = batch.scenes.houses[item.scan].viewpoints[here]
        objects = batch.objects(episode, viewpoint)
        if item.target and (found := item.target.find(viewpoint, objects.ids, objects.directions)) is not None:
            labels[row] = found
    return labels


def _goals(batch: Batch, steps: Steps) -> np.ndarray:
    items = (batch.episodes[episode].item for episode in steps.episode)
    return np.array([batch.scenes.houses[item.scan].index(item.path[-1]) for item in items])


def _destinations(batch: Batch, steps: Steps) -> np.ndarray:
    """Give the viewpoint to head for: the goal, or the path's next waypoint where the task has revisits, ``[D]``."""
    destinations = _goals(batch, steps)
    for row in np.flatnonzero(steps.revisits):
        item = batch.episodes[steps.episode[row]].item
        house, walked = batch.scenes.houses[item.scan], steps.nodes[row, steps.trail[row, : steps.time[row] + 1]]
        destinations[row] = next_waypoint(house, house.rows(item.path, f"Path {item.id}"), walked.tolist())
    return destinations


def _lead(batch: Batch, steps: Steps, destinations: np.ndarray) -> np.ndarray:
    costs = _detours(batch, steps, destinations)
    costs[~steps.choices] = costs[:, STOP] = np.inf
    best = np.where(np.isinf(costs).all(axis=1), NO_LABEL, costs.argmin(axis=1))
    return np.where(steps.viewpoint == destinations, STOP, best)


def _detours(batch: Batch, steps: Steps, destinations: np.ndarray) -> np.ndarray:
    """Give the metres to each decision's destination by way of each node, ``[D, N]``."""
    costs = np.empty(steps.nodes.shape)
    for row, (episode, here, nodes) in enumerate(zip(steps.episode, steps.viewpoint, steps.nodes, strict=True)):
        distances = batch.scenes.houses[batch.episodes[episode].item.scan].distances
        costs[row] = distances[nodes, destinations[row]] + distances[here, nodes]
    return costs
