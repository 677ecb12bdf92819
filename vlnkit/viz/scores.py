"""How scores are worded. They come from the caller, since ``viz`` and ``metrics`` do not import each other."""

from collections.abc import Callable, Mapping

from vlnkit.world.episode import Episode, Trajectory
from vlnkit.world.house import House

Scorer = Callable[[Trajectory, Episode, House], Mapping[str, float]]

HEADINGS = {
    "episodes": "Episodes",
    "tl": "TL (m)",
    "ne": "NE (m)",
    "ndtw": "nDTW",
    "cider": "CIDEr",
    "unique": "Unique share",
}
OUTCOMES = {
    "success": "Success",
    "object": "Wrong object",
    "passed": "Passed goal",
    "missed": "Missed goal",
    "unscored": "Not scored",
}


def heading(name: str) -> str:
    """Give a score's name as papers print it."""
    return HEADINGS.get(name, name.upper().replace("_", "-"))


def scores_of(walk: Trajectory, episode: Episode, house: House, score: Scorer | None) -> Mapping[str, float]:
    """Give a walk's scores, or none where the answer is withheld."""
    return score(walk, episode, house) if score and episode.item.has_answer else {}


def outcome(scores: Mapping[str, float]) -> str:
    """Give the key in ``OUTCOMES`` for one episode's scores."""
    if "sr" not in scores:
        return "unscored"
    if scores["sr"]:
        return "success" if scores.get("rgs", scores.get("det_sr", 1)) else "object"
    return "passed" if scores.get("osr") else "missed"
