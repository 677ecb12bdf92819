"""Find a task by its name."""

import re
from typing import TypeVar

from vlnkit.errors import InputError
from vlnkit.tasks.base import Task

ENTRY_POINTS = "vlnkit.tasks"
Kind = TypeVar("Kind", bound=type[Task])
_tasks: dict[str, Task] = {}


def register(kind: Kind) -> Kind:
    """Make a ``Task`` subclass known under its ``name``. Use it as a class decorator."""
    name = vars(kind).get("name", "")
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
        raise InputError(f"{kind.__name__} needs a name of its own, in lower-case letters, digits, - and _.")
    # A notebook's cell may define its class again.
    if name in _tasks and repr(type(_tasks[name])) != repr(kind):
        raise InputError(f"The task {name} is registered already. Give {kind.__name__} another name.")
    if kind.selection_score not in kind.score_names:
        raise InputError(f"{kind.__name__}'s selection_score, {kind.selection_score}, is not among its score_names.")
    _tasks[name] = kind()
    return kind


def get_task(name: str) -> Task:
    """Give a registered task, or the one that an installed package offers under this name."""
    if name not in _tasks:
        from importlib.metadata import entry_points

        for offered in entry_points(group=ENTRY_POINTS, name=name):
            try:
                register(offered.load())
            except (ImportError, AttributeError) as error:
                raise InputError(f"The installed task {name}, {offered.value}, cannot be imported: {error}") from None
        if name not in _tasks:
            raise InputError(f"There is no task {name!r}. Choose from {', '.join(task_names())}, or register it.")
    return _tasks[name]


def task_names(installed: bool = True) -> list[str]:
    """List the registered tasks and, with ``installed``, those that other packages offer."""
    if not installed:
        return list(_tasks)
    from importlib.metadata import entry_points

    return list(dict.fromkeys([*_tasks, *sorted(entry_points(group=ENTRY_POINTS).names)]))
