"""Errors that the user can mend. The CLI prints them without a traceback."""

import shlex
from collections.abc import Iterable, Sequence

MOST_PROBLEMS = 10


class InputError(ValueError):
    """A file or a setting is wrong. The message says which, and what to do."""


class MissingFileError(InputError, FileNotFoundError):
    """A file is not where it was sought."""


class NoRoomError(OSError):
    """The disk or the quota is full."""


def raise_together(problems: Sequence[str], kind: type[InputError] = InputError) -> None:
    """Report all that is wrong with a file at once, a line for each problem, so that one round mends it."""
    if problems:
        rest = [f"There are {len(problems) - MOST_PROBLEMS:,} more problems."] if len(problems) > MOST_PROBLEMS else []
        raise kind("\n".join([*problems[:MOST_PROBLEMS], *rest]))


def download_advice(dataset: str, root: object = "DIR") -> str:
    """Say how to get a dataset's files."""
    return f"Get what is missing with `vlnkit download {dataset} --root {shlex.quote(str(root))}`."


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
