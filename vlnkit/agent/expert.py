"""The labels that the agent imitates. Only these functions and the metrics know the goal and the whole house."""

import numpy as np

from vlnkit.agent.steps import NO_LABEL, STOP, Steps
from vlnkit.data.batch import Batch


def next_on_path(batch: Batch, steps: Steps) -> np.ndarray:
    """Give the slot of the annotated path's first unvisited viewpoint, or STOP if none is left, ``[D]``."""
    labels, choices = np.full(len(steps), STOP), steps.choices
    choices[:, STOP] = False
    for row, episode in enumerate(steps.episode):
        item = batch.episodes[episode].item
        slots = dict(zip(steps.nodes[row, choices[row]].tolist(), choices[row].nonzero()[0].tolist(), strict=True))
        path = map(batch.scenes.houses[item.scan].index, item.path)
        labels[row] = next((slots[viewpoint] for viewpoint in path if viewpoint in slots), STOP)
    return labels


def pseudo_demonstrator(batch: Batch, steps: Steps) -> np.ndarray:
    """Give STOP at the goal, and elsewhere the unvisited node on the shortest way there, ``[D]``."""
    costs, arrived = detours(batch, steps)
    costs[~steps.choices] = costs[:, STOP] = np.inf
    return np.where(arrived, STOP, np.where(np.isinf(costs).all(axis=1), NO_LABEL, costs.argmin(axis=1)))


def detours(batch: Batch, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
    """Give the metres to the goal by way of each node, ``[D, N]``, and whether each agent is there, ``[D]``."""
    costs, arrived = np.empty(steps.nodes.shape), np.empty(len(steps), bool)
    for row, (episode, here, nodes) in enumerate(zip(steps.episode, steps.viewpoint, steps.nodes, strict=True)):
        item = batch.episodes[episode].item
        house = batch.scenes.houses[item.scan]
        goal = house.index(item.path[-1])
        costs[row], arrived[row] = house.distances[nodes, goal] + house.distances[here, nodes], here == goal
    return costs, arrived


def local_labels(batch: Batch, steps: Steps, labels: np.ndarray) -> np.ndarray:
    """Turn slots into the local branch's choices: that neighbour, or else the one that leads to the goal, ``[D]``."""
    costs = np.take_along_axis(detours(batch, steps)[0], steps.candidates, axis=1)
    costs[steps.candidates == labels[:, None]] = -np.inf
    costs[steps.candidates == 0] = np.inf
    return np.where(labels > STOP, 1 + costs.argmin(axis=1), labels)


def object_labels(batch: Batch, steps: Steps) -> np.ndarray:
    """Give the target's place among the objects shown, or NO_LABEL where it is not one of them, ``[D]``."""
    labels = np.full(len(steps), NO_LABEL)
    for row, (episode, here) in enumerate(zip(steps.episode, steps.viewpoint, strict=True)):
        item = batch.episodes[episode].item
        viewpoint = batch.scenes.houses[item.scan].viewpoints[here]
        objects = batch.scenes.objects(item.scan, viewpoint, batch.most_objects)
        if item.target and (found := item.target.find(viewpoint, objects.ids, objects.directions)) is not None:
            labels[row] = found
    return labels
