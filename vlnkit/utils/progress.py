"""Progress bars and messages, on standard error so that results can be piped."""

import sys
from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def track(steps: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Show a bar with the time left while ``steps`` are consumed."""
    import rich.console
    import rich.markup
    import rich.progress

    console = rich.console.Console(stderr=True)
    return rich.progress.track(steps, rich.markup.escape(description), total=total, console=console)


def say(message: str) -> None:
    """Tell the user what happened."""
    # In one piece: in a notebook, half a line under rich's progress bar makes it recurse without end.
    sys.stderr.write(f"{message}\n")
