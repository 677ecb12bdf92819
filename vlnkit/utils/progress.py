"""Progress and messages, on standard error so that results can be piped."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Any, TypeVar

from tqdm import tqdm

T = TypeVar("T")

BAR_SECONDS, LINE_SECONDS = 0.5, 30.0  # between redraws on a terminal, and between lines in a file
LINE = "{desc}: {n_fmt}/{total_fmt}{postfix}, {rate_fmt}, {elapsed} so far, {remaining} left"


class Progress(tqdm):
    """A bar on a terminal. In a file or a notebook it is a plain line now and then, and nothing for quick work.

    Args:
        description: What is being done.
        total: How many units there are, if that is known.
        unit: What is counted.
        note: Gives more to show, such as a loss. It is called only when something is drawn.
        options: More of tqdm's arguments, such as ``initial`` and ``disable``.
    """

    def __init__(
        self,
        description: str,
        total: float | None = None,
        unit: str = "it",
        note: Callable[[], str] = str,
        **options: Any,
    ) -> None:
        self.note = note
        if sys.stderr.isatty():
            options = {"mininterval": BAR_SECONDS, "dynamic_ncols": True} | options
        else:
            # Without a position of its own, a second bar would move the cursor with escape codes.
            options |= {"file": _Lines(), "bar_format": LINE, "position": 0}
            options |= {"mininterval": LINE_SECONDS, "delay": LINE_SECONDS}
        super().__init__(desc=description, total=total, unit=unit, miniters=1, **options)

    @property
    def format_dict(self) -> Any:
        return super().format_dict | {"postfix": self.note()}


class _Lines:
    """Takes what tqdm would draw over its last bar, and writes it as a line."""

    def write(self, text: str) -> None:
        if text.strip():
            say(text.strip())


def track(
    steps: Iterable[T], description: str, total: int | None = None, *, unit: str = "it", shown: bool = True
) -> Iterator[T]:
    """Show the rate and the time left while ``steps`` are consumed. Of several processes, only one should show them."""
    if total is None and isinstance(steps, Sized):
        total = len(steps)
    with Progress(description, total, unit, disable=not shown) as progress:
        for step in steps:
            yield step
            progress.update()


def say(message: str) -> None:
    """Tell the user what happened, above any bar."""
    # In one piece: in a notebook, half a line under Lightning's rich bar makes it recurse without end.
    tqdm.write(f"{message}\n", file=sys.stderr, end="")
