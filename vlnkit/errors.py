"""Errors that the user can mend. The CLI prints them without a traceback."""

from collections.abc import Iterable


class InputError(ValueError):
    """A file or a setting is wrong. The message says which, and what to do."""


class MissingFileError(InputError, FileNotFoundError):
    """A file is not where it was sought."""


def some(names: Iterable[object], shown: int = 3) -> str:
    """List the first few names for a message, and count the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - shown:,} more" if len(texts) > shown else ""
    return ", ".join(texts[:shown]) + rest


def check_format(path: object, found: object, supported: int) -> None:
    """Refuse a stored file whose format version this release does not know."""
    if found != supported:
        raise InputError(
            f"{path} has format version {found}, but this vlnkit reads version {supported}. Upgrade vlnkit."
        )
