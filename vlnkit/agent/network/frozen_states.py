"""Keep a frozen text encoder's token states, so that it reads each instruction once."""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice

import numpy as np

from vlnkit.world.episode import Instruction

GROUP_SIZE, WINDOW = 32, 512  # a group is drawn from one window of the expected order, so little is read early
MOST_KEPT = 120_000  # instructions: about 3 GB of R2R's in MiniLM. Further ones are read at each use.
MOST_CHARACTERS = 20_000_000  # about as much memory, where instructions are as long as RxR's
CHARACTERS_IN_A_TOKEN = 4


class FrozenStates:
    """Reads instructions in fixed groups of similar length.

    Rounding depends on an instruction's neighbours in the encoder's batch. With groups that are fixed beforehand,
    its states are the same in any batch size, on any number of devices, and after a resume.
    """

    def __init__(self) -> None:
        self._groups: dict[Instruction, list[Instruction]] = {}
        self._characters = 0
        self._states: dict[Instruction, np.ndarray] = {}

    def expect(self, instructions: Iterable[Instruction]) -> None:
        """Group the instructions that have no group yet, given in the order in which they will be asked for."""
        unknown = (each for each in instructions if each not in self._groups)
        while self._characters < MOST_CHARACTERS and (
            window := dict.fromkeys(islice(unknown, min(WINDOW, MOST_KEPT - len(self._groups))))
        ):
            ordered = sorted(window, key=_characters)
            self._characters += sum(map(_characters, ordered))
            for first in range(0, len(ordered), GROUP_SIZE):
                group = ordered[first : first + GROUP_SIZE]
                self._groups |= dict.fromkeys(group, group)

    def get(
        self, instructions: Sequence[Instruction], read: Callable[[list[Instruction]], list[np.ndarray]]
    ) -> list[np.ndarray]:
        """Give each instruction's states, ``[its tokens, width]``."""
        self.expect(instructions)
        for each in instructions:
            if each not in self._states and (group := self._groups.get(each)):
                self._states |= zip(group, read(group), strict=True)
        others = [each for each in instructions if each not in self._states]
        passing = dict(zip(others, read(others), strict=True)) if others else {}
        return [self._states[each] if each in self._states else passing[each] for each in instructions]

    def forget(self) -> None:
        """Drop the states, which new weights have made wrong."""
        self._states.clear()


def _characters(instruction: Instruction) -> int:
    return len(instruction.text or "") or CHARACTERS_IN_A_TOKEN * len(instruction.token_ids or ())
