"""Episodes as they would be in a house's mirror image."""

import re
from dataclasses import replace

from vlnkit.errors import InputError
from vlnkit.world.episode import Episode, Instruction

OPPOSITES = {"left": "right", "right": "left", "clockwise": "counterclockwise"}
SIDED = re.compile(
    r"\b(?P<exactly>(?:stop|wait|stand)(?:ing|ping)?\s+right\b)"  # as in "stop right there"
    r"|\b(?:(?P<against>(?:counter|anti)[- ]?clockwise)|clockwise|left|right)(?=(?:most|hand|wards?)?\b)",
    re.IGNORECASE | re.ASCII,
)


def swap_sides(text: str) -> str:
    """Exchange left and right, and the two ways round."""

    def opposite(found: re.Match[str]) -> str:
        if found["exactly"]:
            return found[0]
        word = "clockwise" if found["against"] else OPPOSITES[found[0].lower()]
        return word.capitalize() if found[0][0].isupper() else word

    return SIDED.sub(opposite, text)


def mirror(episode: Episode) -> Episode:
    """Give the episode with left and right exchanged, both in its words and in what the follower senses."""
    text = episode.instruction.text
    if text is None:
        raise InputError(f"Episode {episode.instr_id} has no text to mirror. Give it text, or turn mirror off.")
    swapped = swap_sides(text)
    instruction = episode.instruction if swapped == text else Instruction(swapped)
    return replace(episode, instruction=instruction, mirrored=not episode.mirrored)
