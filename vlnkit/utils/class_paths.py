"""Name classes for storing, and find the classes that recipes and checkpoints name."""

import inspect
import pkgutil
import sys
from importlib import import_module
from typing import Any, TypeVar

from vlnkit.errors import InputError

T = TypeVar("T")
PUBLIC_PACKAGES = ("vlnkit", "vlnkit.agent", "vlnkit.speaker", "vlnkit.data")


def own_name(name: str) -> str | None:
    """Give the public name of a class of vlnkit's, from any path that it has had. That path is never imported."""
    last = name.rpartition(".")[2]
    if not (name.startswith("vlnkit.") and last[:1].isupper()):
        return None
    return next((f"{package}.{last}" for package in PUBLIC_PACKAGES if last in import_module(package).__all__), None)


def public_name(cls: type) -> str:
    """Give the name under which a class is stored. That of vlnkit's own survives a move between modules."""
    path = f"{cls.__module__}.{cls.__qualname__}"
    return own_name(path) or path


def full_name(name: str) -> str:
    """Complete a name that the user gave, such as ``WPCLAgent``."""
    return own_name(name if "." in name else f"vlnkit.{name}") or name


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


def argument_names(cls: type) -> set[str]:
    """Name what a constructor accepts, following ``**kwargs`` up to the base classes."""
    names = set()
    for base in (base for base in cls.__mro__ if "__init__" in vars(base)):
        signature = inspect.getfullargspec(vars(base)["__init__"])
        names |= {*signature.args[1:], *signature.kwonlyargs}
        if signature.varkw is None:
            break
    return names


def import_from_working_folder() -> None:
    """Let a dotted name reach the user's own modules, after all installed ones."""
    if "" not in sys.path:
        sys.path.append("")
