"""Sample paths that no split has, with the lengths of the training split's."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain

import numpy as np

from vlnkit.data.base import VLNDataModule
from vlnkit.errors import InputError, some
from vlnkit.files.annotations import require_answers
from vlnkit.files.root import DataRoot
from vlnkit.tasks import get_task, task_names
from vlnkit.utils.progress import say
from vlnkit.world.episode import Item
from vlnkit.world.house import House
from vlnkit.world.target import Target

METRE_BINS = 1000  # a length class is a number of viewpoints and a number of whole metres
NOTABLE_DRIFT = 0.1


def sample_paths(
    data: VLNDataModule, count: int | None = None, houses: Sequence[str] = (), seed: int = 0, prefix: str = "aug"
) -> Iterator[Item]:
    """Draw distinct shortest paths, house after house, as items without instructions.

    Each class of length gets its share of the training split, and within a class the houses take turns. No path joins
    the two ends of an annotated one. A target is visible at the goal, and not at the start. Where the training
    items name languages, each new one gets the language of one of them.

    Args:
        data: Whose training split to imitate.
        count: How many. By default as many as that split has, or all the new paths that there are.
        houses: Names of houses, or of splits to take them from. By default the training houses. Items in any other
            are marked ``pre_explored``.
        seed: The same seed gives the same items.
        prefix: Begins each id.
    """
    if data.parts != [data]:
        raise InputError("New paths imitate one task's. Give that task's DataModule, not a mix of tasks.")
    task, training = data.files.rules, data.items(data.train_split)
    require_answers(training, data.train_split)
    seen, languages = {item.scan for item in training}, [item.language for item in training if item.language]
    chosen = [data.files.houses[name] for name in _house_names(data.files, houses) or sorted(seen)]
    targets, annotated = task.targets(data.files, training, chosen), _annotated(data, {house.name for house in chosen})
    if others := [house.name for house in chosen if house.name not in seen]:
        say(f"Pre-exploring {some(others)}, outside the training split. Scores there will be marked pre_explored.")

    wanted = Counter(_class_of(item, data.files.houses[item.scan]) for item in training)
    pools = [_new_pairs(house, annotated[house.name], targets.get(house.name), wanted) for house in chosen]
    classes, starts, goals = np.concatenate(pools, axis=1)
    owners = np.repeat(np.arange(len(pools)), [pool.shape[1] for pool in pools])
    if not len(classes) or (count or 0) > len(classes):
        raise InputError(
            f"These houses have {len(classes):,} new paths of the training split's lengths. Ask for no more than "
            "that, with several instructions for each, or name more houses."
        )
    random = np.random.default_rng(seed)
    picked = _pick(classes, owners, wanted, count or len(training), random)

    def items() -> Iterator[Item]:
        for number, row in enumerate(picked):
            house = chosen[owners[row]]
            path = house.shortest_path(house.viewpoints[starts[row]], house.viewpoints[goals[row]])
            found = [one for one in targets.get(house.name, ()) if path[-1] in one.viewpoints]
            found = [one for one in found if path[0] not in one.viewpoints]
            target = found[random.integers(len(found))] if found else None
            item = task.new_item(f"{prefix}{number}", house, path, target, random)
            language = languages[random.integers(len(languages))] if languages else None
            yield replace(item, pre_explored=house.name not in seen, language=item.language or language)

    return items()


def _house_names(root: DataRoot, names: Sequence[str]) -> list[str]:
    known, found = set(root.houses.names()), set()
    for name in [names] if isinstance(names, str) else names:
        if name not in known and not root.has_split(name):
            raise InputError(f"{name} is neither a house in {root.houses.folder} nor a split of {root.rules.title}.")
        found |= {name} if name in known else {item.scan for item in root.annotations(name)}
    return sorted(found)


def _annotated(data: VLNDataModule, houses: Collection[str]) -> dict[str, list[Item]]:
    """Give some houses' items in every split of every task, since the benchmarks share houses and paths."""

    @cache
    def published(task: str, split: str, version: int = 1) -> list[Item]:
        root = DataRoot(data.root, task, version)
        if root.has_own_file(split):
            return [item for item in root.annotations(split) if item.scan in houses]
        origin = root.rules.made_from if split in root.rules.val_splits else None
        return root.rules.make_items(published(origin, split), data.files.houses) if origin else []

    tasks = map(get_task, {*task_names(installed=False), data.task})
    splits = [
        published(task.name, split, version) for task in tasks for version in task.versions for split in task.splits
    ]
    own = {*(data.val_splits or ()), data.test_split} - set(data.files.rules.splits)
    splits += map(data.items, [data.train_split, *filter(data.files.has_split, own)])
    by_house = defaultdict(list)
    for item in chain.from_iterable(splits):
        by_house[item.scan].append(item)
    return by_house


def _length_class(viewpoints: np.ndarray | int, metres: np.ndarray) -> np.ndarray:
    return viewpoints * METRE_BINS + np.minimum(metres, METRE_BINS - 1).astype(int)


def _class_of(item: Item, house: House) -> int:
    rows = house.rows(item.path, f"Item {item.id}")
    return int(_length_class(len(rows), house.distances[rows[:-1], rows[1:]].sum()))


def _new_pairs(
    house: House, annotated: Sequence[Item], targets: Sequence[Target] | None, wanted: Collection[int]
) -> np.ndarray:
    """Give the length class, the start and the goal of each path that may be drawn, ``[3, paths]``."""
    classes = _length_class(_viewpoint_counts(house), house.distances)
    allowed = np.isin(classes, list(wanted)) & np.isfinite(house.distances) & (house.distances > 0)
    if targets is not None:
        visible = np.zeros((len(house), len(targets)), np.float32)
        for column, target in enumerate(targets):
            visible[house.rows(target.viewpoints, "A target"), column] = 1
        allowed &= (1 - visible) @ visible.T > 0
    by_id = {target.id: target for target in targets or () if target.id}
    for item in annotated:
        known = item.target and by_id.get(item.target.id or "", item.target)
        ends = [item.path[0], item.path[-1], *item.goals, *(known.viewpoints if known else ())]
        start, *goals = house.rows(ends, item.id)
        allowed[start, goals if item.has_answer else slice(None)] = False  # a withheld goal could be anywhere
    return np.stack([classes[allowed], *allowed.nonzero()]).astype(np.int32)


def _viewpoint_counts(house: House) -> np.ndarray:
    """Count the viewpoints on every shortest path, by walking all of them back at once in strides that double."""
    before = house.predecessors
    hops, reached = (before >= 0).astype(np.int32), np.where(before >= 0, before, np.arange(len(house)))
    while (further := np.take_along_axis(hops, reached, axis=1)).any():
        hops += further
        reached = np.take_along_axis(reached, reached, axis=1)
    return hops + 1


def _pick(
    classes: np.ndarray, owners: np.ndarray, wanted: Counter[int], count: int, random: np.random.Generator
) -> np.ndarray:
    """Choose rows so that each class has its share for as long as it lasts."""
    kinds, kind = np.unique(classes, return_inverse=True)
    shares = np.array([wanted[one] for one in kinds]) / wanted.total()
    turn = _ranks(owners * len(kinds) + kind, random.random(len(kind)))
    place = _ranks(kind, turn + random.random(len(kind)))
    picked = np.sort(np.argsort((place + random.random(len(kinds))[kind]) / shares[kind], kind="stable")[:count])
    got, available = np.bincount(kind[picked], minlength=len(kinds)), np.bincount(kind)
    drift = 1 - shares.sum() + (shares - got / len(picked)).clip(min=0)[got == available].sum()
    if drift > NOTABLE_DRIFT:
        say(f"These houses run out of new paths of some lengths, so other lengths make up {drift:.0%} of the sample.")
    return picked


def _ranks(groups: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Number the rows of each group from 0, in the order of their keys."""
    order = np.lexsort((keys, groups))
    ranks = np.empty(len(order), int)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks
