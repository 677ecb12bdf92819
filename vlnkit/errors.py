"""Errors that the user can mend. The CLI prints them without a traceback."""

import shlex
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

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


def check_ids(source: object, found: Iterable[str], expected: Collection[str], partial: bool, what: str) -> int:
    """Refuse answers unless each expected id has exactly one. With ``partial``, the two need only overlap.

    Returns:
        How many of the answers are not expected.
    """
    counts, known = Counter(found), set(expected)
    if not counts:
        raise InputError(f"{source} holds no {what}.")
    unknown = [name for name in counts if name not in known]
    if len(unknown) == len(counts) or (unknown and not partial):
        subset = "" if len(unknown) == len(counts) else ", or pass --partial to leave those out"
        raise InputError(f"{source} has unknown {what}: {some(unknown)}. Check the task and the split{subset}.")
    if repeated := [name for name, count in counts.items() if count > 1 and name in known]:
        raise InputError(f"{source} has repeated {what}: {some(repeated)}. Keep one of each.")
    if not partial and (missing := [name for name in expected if name not in counts]):
        raise InputError(
            f"{source} is missing {len(missing):,} of {len(known):,} {what}: {some(missing)}. "
            "Add them, or pass --partial (in Python, partial=True) to score this subset."
        )
    return len(unknown)
