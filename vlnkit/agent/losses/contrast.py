"""Weakly supervised partial contrastive learning: equations 3 to 7 of WPCL."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vlnkit.agent.speed.cuda_graphs import replayable
from vlnkit.agent.speed.packing import to_tensor
from vlnkit.data.batch import Batch
from vlnkit.data.scenes import Scenes
from vlnkit.env.map_steps import Steps
from vlnkit.errors import InputError
from vlnkit.files.features.lists import ObjectLists
from vlnkit.utils.padding import join_padded

LOWEST_TEMPERATURE = 0.003  # below it, exp(2 / temperature) overflows even float64
LOWEST_IN_FLOAT32 = 0.027


@replayable
class PartialContrastModule(nn.Linear):
    """The layer on the view features. It starts as the identity, so that imported weights behave as before."""

    def __init__(self, size: int) -> None:
        super().__init__(size, size)

    def reset_parameters(self) -> None:
        nn.init.eye_(self.weight)
        nn.init.zeros_(self.bias)

    def leading(self, features: Tensor, count: int) -> Tensor:
        """Give only the first ``count`` outputs."""
        return functional.linear(features, self.weight[:count], self.bias[:count])


def selection_matrix(object_lists: Sequence[Iterable[Hashable]], min_shared: int = 1) -> Tensor:
    """Give True where two observations' lists share at least ``min_shared`` names, ``[n, n]``."""
    numbers: dict[Hashable, int] = {}
    rows = [[numbers.setdefault(name, len(numbers)) for name in names] for names in object_lists]
    table = join_padded([np.empty((0, 0), int), *(np.array([row], int) for row in rows)], -1)
    return _selection(table[None], min_shared, torch.device("cpu"))[0]


def partial_info_nce(
    features: Tensor,
    selection: Tensor,
    object_fraction: float = 0.2,
    temperature: float = 0.1,
    present: Tensor | None = None,
) -> Tensor:
    """Pull together the leading features of observations that share objects.

    A positive pair is two observations that ``selection`` joins. Its negatives are joined to neither.

    Args:
        features: ``[n, d]``, or ``[histories, n, d]``.
        selection: From ``selection_matrix``, ``[n, n]`` or ``[histories, n, n]``.
        object_fraction: The first ``int(object_fraction * d)`` features are compared. The rest get no gradient.
        temperature: Divides the cosine similarities.
        present: Where histories differ in length, False or 0 for their padding, ``[histories, n]``.

    Returns:
        The mean over positive pairs, for each history. It is 0 where there are none.
    """
    count = object_feature_count(features.shape[-1], object_fraction, temperature)
    if selection.shape != (*features.shape[:-1], features.shape[-2]):
        raise InputError(f"selection has shape {tuple(selection.shape)}. It needs a row and a column for each feature.")
    exact = torch.float32 if temperature >= LOWEST_IN_FLOAT32 else torch.float64
    result = torch.promote_types(features.dtype, torch.float32)
    with torch.autocast(features.device.type, enabled=False):
        unit = functional.normalize(features[..., :count].to(torch.promote_types(result, exact)), dim=-1)
        closeness = (unit @ (unit.mT / temperature)).exp()
        joined = selection.to(unit.device, unit.dtype)
        apart = 1 - joined if present is None else (1 - joined) * present[..., None, :]
        negatives = (closeness * apart) @ apart.mT  # every pair's sum over its negatives
        positive = joined.clone()
        positive.diagonal(dim1=-2, dim2=-1).zero_()
        losses = (negatives / closeness).log1p() * positive
        return (losses.sum(dim=(-2, -1)) / positive.sum(dim=(-2, -1)).clamp(min=1)).to(result)


def object_feature_count(size: int, object_fraction: float, temperature: float) -> int:
    """Give how many features the loss compares, and refuse settings with which it cannot work."""
    if not 0 < object_fraction <= 1 or int(object_fraction * size) < 1:
        raise InputError(f"object_fraction is {object_fraction}. It must keep between 1 and all of {size} features.")
    if not temperature >= LOWEST_TEMPERATURE:
        raise InputError(f"temperature is {temperature}. It must be at least {LOWEST_TEMPERATURE}.")
    return int(object_fraction * size)


def require_object_lists(scenes: Scenes) -> ObjectLists:
    """Give the lists without which there is no contrastive loss."""
    if scenes.object_lists is None:
        raise InputError(
            "The contrastive loss needs object lists. Give the DataModule object_lists "
            "(`vlnkit objects` makes them), or set alpha to 0."
        )
    return scenes.object_lists


def history_selections(batch: Batch, steps: Steps, views: slice, min_shared: int, device: torch.device) -> Tensor:
    """Give each episode's selection matrix over the views that it visited, step by step, ``[episodes, n, n]``."""
    lists, houses = require_object_lists(batch.scenes), batch.houses
    places = zip(steps.episode.tolist(), steps.viewpoint.tolist(), strict=True)
    tables = [lists.table(houses[episode].name, houses[episode].viewpoints[row])[views] for episode, row in places]
    shape = len(batch), steps.time.max() + 1, len(tables[0]), max(table.shape[1] for table in tables)
    names = np.full(shape, -1, np.int32)
    for episode, time, table in zip(steps.episode.tolist(), steps.time.tolist(), tables, strict=True):
        names[episode, time, :, : table.shape[1]] = table
    return _selection(names.reshape(shape[0], shape[1] * shape[2], shape[3]), min_shared, device)


def _selection(names: np.ndarray, min_shared: int, device: torch.device) -> Tensor:
    """Give the selection matrices of numbered names, ``[histories, n, longest list]`` with -1 as padding."""
    if min_shared < 1:
        raise InputError("min_shared must be at least 1.")
    listed = np.flatnonzero(names >= 0)
    rows, found = listed // max(1, names.shape[2]), names.ravel()[listed]
    histories = rows // max(1, names.shape[1])
    occurs = np.zeros((len(names), found.max(initial=0) + 1), bool)
    occurs[histories, found] = True
    columns = occurs.cumsum(axis=1)[histories, found] - 1  # each history numbers only its own few names
    shows = np.zeros((*names.shape[:2], columns.max(initial=0) + 1), bool)
    shows.reshape(-1, shows.shape[2])[rows, columns] = True
    counts = to_tensor(shows, device).float()
    return counts @ counts.mT >= min_shared
