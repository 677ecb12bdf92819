"""Weakly supervised partial contrastive learning: equations 3 to 7 of WPCL."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vlnkit.agent.packing import join_padded, to_tensor
from vlnkit.agent.steps import Steps
from vlnkit.data.batch import Batch
from vlnkit.data.scenes import Scenes
from vlnkit.errors import InputError
from vlnkit.files.object_lists import ObjectLists

LOWEST_TEMPERATURE = 0.003  # below it, exp(2 / temperature) overflows even float64
LOWEST_IN_FLOAT32 = 0.027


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
    return _selection(table, min_shared, torch.device("cpu"))


def partial_info_nce(
    features: Tensor, selection: Tensor, object_fraction: float = 0.2, temperature: float = 0.1
) -> Tensor:
    """Pull together the leading features of observations that share objects.

    A positive pair is two observations that ``selection`` joins. Its negatives are joined to neither.

    Args:
        features: ``[n, d]``, or ``[histories, n, d]``.
        selection: From :func:`selection_matrix`, ``[n, n]`` or ``[histories, n, n]``.
        object_fraction: The first ``int(object_fraction * d)`` features are compared. The rest get no gradient.
        temperature: Divides the cosine similarities.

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
        apart = 1 - joined
        negatives = (closeness * apart) @ apart.mT  # every pair's sum over its negatives
        positive = joined * (1 - torch.eye(joined.shape[-1], device=unit.device))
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


def histories(
    batch: Batch, steps: Steps, views: slice, min_shared: int, device: torch.device
) -> Iterable[tuple[Tensor, Tensor]]:
    """Yield the visited views' features ``[histories, n, d]`` and selections, with equal lengths together."""
    scenes, lists = batch.scenes, require_object_lists(batch.scenes)
    visited, by_length = defaultdict(list), defaultdict(list)
    for episode, row in zip(steps.episode.tolist(), steps.viewpoint.tolist(), strict=True):
        scan = batch.episodes[episode].item.scan
        visited[episode].append((scan, scenes.houses[scan].viewpoints[row]))
    for places in visited.values():
        by_length[len(places)].append(places)
    for group in by_length.values():
        features = np.stack([scenes.views(*place)[views] for places in group for place in places])
        names = [join_padded([lists.table(*place)[views] for place in places], -1) for places in group]
        selections = torch.stack([_selection(table, min_shared, device) for table in names])
        yield to_tensor(features, device).float().view(len(group), -1, features.shape[2]), selections


def _selection(names: np.ndarray, min_shared: int, device: torch.device) -> Tensor:
    """Give the selection matrix of numbered names, ``[n, longest list]`` with -1 as padding."""
    if min_shared < 1:
        raise InputError("min_shared must be at least 1.")
    rows, columns = np.nonzero(names >= 0)
    distinct, numbers = np.unique(names[rows, columns], return_inverse=True)
    shows = np.zeros((len(names), len(distinct)), np.float32)
    shows[rows, numbers] = 1
    counts = to_tensor(shows, device)
    return counts @ counts.T >= min_shared
