"""What scores say of one episode. They come from the caller, since ``viz`` and ``metrics`` do not import each other."""

from collections.abc import Callable, Mapping, Sequence

from vlnkit.tasks import get_task
from vlnkit.world.episode import Episode, Trajectory
from vlnkit.world.house import House

Scores = Mapping[str, float]
Scorer = Callable[[Trajectory, Episode, House], Scores]

OUTCOMES = {
    "success": "Success",
    "object": "Wrong object",
    "nothing": "No object",
    "passed": "Passed goal",
    "missed": "Missed goal",
    "unscored": "Not scored",
}


def scores_of(
    walks: Sequence[Trajectory], episodes: Sequence[Episode], houses: Mapping[str, House], score: Scorer | None
) -> list[Scores]:
    """Give each walk's scores, without those that the run did not measure. A withheld answer has none."""
    unmeasured = {}
    for task in map(get_task, {episode.item.task for episode in episodes}):
        its_walks = [walk for walk, episode in zip(walks, episodes, strict=True) if episode.item.task == task.name]
        unmeasured[task.name] = set(task.score_names) - set(task.measured(its_walks))

    def scores(walk: Trajectory, episode: Episode) -> Scores:
        item = episode.item
        found = score(walk, episode, houses[item.scan]) if score and item.has_answer else {}
        return {name: float(value) for name, value in found.items() if name not in unmeasured[item.task]}

    return list(map(scores, walks, episodes))


def success_scores(episode: Episode, runs: Sequence[Scores]) -> list[str]:
    """Give the scores that must be above 0 for a success: SR and the task's object score, where all runs have them."""
    names = ["sr", *get_task(episode.item.task).object_scores[:1]]
    return [name for name in names if all(name in scores for scores in runs)]


def outcome(walk: Trajectory, scores: Scores, needed: Sequence[str]) -> str:
    """Give the key in ``OUTCOMES`` for one episode, where ``needed`` are its ``success_scores``."""
    if "sr" not in needed:
        return "unscored"
    if not scores["sr"]:
        return "passed" if scores.get("osr") else "missed"
    if all(scores[name] for name in needed):
        return "success"
    return "object" if walk.names_object else "nothing"
