"""Episodes as they would be in a house's mirror image."""

import re
from dataclasses import replace

from vlnkit.world.episode import Episode, Instruction

OPPOSITES = {"left": "right", "right": "left", "clockwise": "counterclockwise"}
SIDED = re.compile(
    r"\b(?P<exactly>(?:stop|wait|stand)(?:ing|ping)?\s+right\b)"  # as in "stop right there"
    r"|\b(?:(?P<against>(?:counter|anti)[- ]?clockwise)|clockwise|left|right)(?=(?:most|hand|wards?)?\b)",
    re.IGNORECASE | re.ASCII,
)
# Words that nearly every English instruction has one of, and that other languages lack.
ENGLISH = re.compile(
    r"\b(?:the|and|your?|with|that|turn|walk|wait|left|right|straight|forward|from|across|exit|through|into|towards?|"
    r"room|level|floor|(?:up|down)?stairs|(?:bed|bath)room|kitchen|hall(?:way)?|go (?:to|up|down|in|out))\b",
    re.IGNORECASE | re.ASCII,
)


def is_english(text: str) -> bool:
    """Say whether an instruction of unknown language is in English."""
    found = ENGLISH.search(text)
    return bool(found) and (text.isascii() or 10 * len(text.encode("ascii", "ignore")) > 9 * len(text))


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
    text = episode.instruction.text or ""
    swapped = swap_sides(text)
    instruction = episode.instruction if swapped == text else Instruction(swapped)
    return replace(episode, instruction=instruction, mirrored=not episode.mirrored)
