"""Find the classes that recipes and checkpoints name."""

import pkgutil
import sys
from typing import Any, TypeVar

from vlnkit.errors import InputError

T = TypeVar("T")


def find_class(name: Any, base: type[T]) -> type[T] | None:
    """Import a subclass of ``base`` by its dotted name, also from the working folder. None if there is none."""
    import_from_working_folder()
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, TypeError, ValueError):
        return None
    return found if isinstance(found, type) and issubclass(found, base) else None


def require_class(name: str, base: type[T], file: object) -> type[T]:
    """Import a subclass of ``base`` that a file names."""
    if (found := find_class(name, base)) is None:
        raise InputError(f"{file} needs {name}, which cannot be imported from here as a {base.__name__}.")
    return found


def import_from_working_folder() -> None:
    """Let a dotted name reach the user's own modules, after all installed ones."""
    if "" not in sys.path:
        sys.path.append("")
