"""Find the held-out data among what a model is about to train on, from the data itself."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from vlnkit.errors import InputError
from vlnkit.files.root import DataRoot
from vlnkit.tasks import task_names
from vlnkit.world.episode import Item, episodes_of

if TYPE_CHECKING:
    from vlnkit.data.base import VLNDataModule

Split = tuple[Sequence[Item], str, bool]  # its items, its name, and whether its houses are unseen
ADVICE = (
    "Training on it would inflate the scores there. Leave it out, or pass --data.allow_held_out true "
    "(in Python, allow_held_out=True), which marks the model and its scores as pre_explored."
)


@dataclass
class HeldOut:
    """Houses that training must not visit, and items that it must not see, each with the name of its split."""

    houses: dict[str, str] = field(default_factory=dict)
    items: dict[tuple[str, tuple[str, ...]], list[tuple[Item, str]]] = field(default_factory=lambda: defaultdict(list))

    def add(self, items: Sequence[Item], split: str, unseen: bool) -> None:
        for item in items:
            self.items[item.route].append((item, split))
            if unseen:
                self.houses.setdefault(item.scan, split)

    def split_of(self, item: Item, published: bool) -> str | None:
        """Name the validation split that has this item, perhaps reworded or renamed."""
        return next((split for other, split in self.items.get(item.route, ()) if _same(item, other, published)), None)


def held_out_houses(parts: Sequence["VLNDataModule"], allowed: bool) -> set[str]:
    """Give the houses in which these DataModules train on held-out data, or refuse that unless it is ``allowed``.

    An item that is marked ``pre_explored`` may lie in a held-out house, but may not be a validation item.
    """
    held = HeldOut()
    for part in parts:
        for items, split, unseen in _evaluated(part):
            held.add(items, split, unseen)
    houses, from_marked_model = set(), False
    for part in (part for part in parts if part.training_splits()):
        _add_other_tasks(held, part)
        seen = {item.scan for item in part.items(part.train_split) if not item.pre_explored}
        for split in part.training_splits():
            published = split == part.files.rules.splits[0]
            for item in part.items(split):
                same, unseen_in = held.split_of(item, published), held.houses.get(item.scan)
                if (same or (unseen_in and not item.pre_explored)) and not (allowed or part.allow_held_out):
                    source = part.files.split_file(split) if part.files.has_split(split) else split
                    fault = f"is an item of {same}" if same else f"is in house {item.scan}, of {unseen_in}"
                    raise InputError(f"{source} has held-out data: item {item.id} {fault}. {ADVICE}")
                if same or unseen_in or item.pre_explored:
                    houses.add(item.scan)
                from_marked_model |= item.pre_explored and item.scan in seen
    # A model that saw held-out data marks even its items in training houses, and may have seen any house.
    return houses | ({scan for scan, _ in held.items} if from_marked_model else set())


def _evaluated(data: "VLNDataModule") -> Iterator[Split]:
    """Give the task's held-out splits, and the user's own, which are unseen if they share no house with training."""
    task = data.files.rules
    yield from _benchmark(DataRoot(data.root, data.task, data.version))
    seen = {item.scan for split in data.training_splits()[:1] for item in data.items(split)}
    for split in data.val_splits or ():
        if not (split in task.splits or split == data.train_split or any(map(split.endswith, task.training_subsets))):
            items = data.items(split)
            yield items, f"the validation split {split}", seen.isdisjoint(item.scan for item in items)


def _add_other_tasks(held: HeldOut, data: "VLNDataModule") -> None:
    """Add what the other tasks hold out, if training reads more than its own task's training split."""
    usual = data.files.rules.splits[0]
    if data.training_splits() == [usual]:
        return
    own_houses = {item.scan for item in data.items(usual)} if data.files.has_split(usual) else set()
    for root in (DataRoot(data.root, name) for name in task_names(installed=False) if name != data.task):
        for items, split, unseen in _benchmark(root):
            held.add([item for item in items if not (unseen and item.scan in own_houses)], split, unseen)


def _benchmark(root: DataRoot) -> Iterator[Split]:
    """Read a task's held-out splits that are here, and those of a task from which its splits are made."""
    task = root.rules
    for split in filter(root.has_own_file, task.splits[1:]):
        yield root.annotations(split), f"{task.title}'s {split} split", split in task.unseen_splits
    if task.made_from:
        yield from _benchmark(DataRoot(root.path, task.made_from))


def _same(item: Item, other: Item, published: bool) -> bool:
    """Say whether two items with the same path are one. A sampled path may meet another by chance."""
    if not other.has_answer:
        return False
    if item.task == other.task and (item.id == other.id or _ids(item) & _ids(other)):
        return True
    if published:  # a benchmark's own splits may repeat a path, its heading and a short text
        return False
    alike = item.heading == other.heading and _aim(item) == _aim(other)
    return alike or not {" ".join(text.lower().split()) for text in item.references}.isdisjoint(
        " ".join(text.lower().split()) for text in other.references
    )


def _ids(item: Item) -> set[str]:
    return {episode.instr_id for episode in episodes_of([item])}


def _aim(item: Item) -> object:
    return item.target and (item.target.id, item.target.boxes)
