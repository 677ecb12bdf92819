"""Episodes as cards with still maps, which also show where a notebook's scripts do not run."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from html import escape

from vlnkit.tasks import get_task
from vlnkit.viz.figures import plot_episode, png_of
from vlnkit.viz.scores import OUTCOMES, Scorer, Scores, outcome, scores_of, success_scores
from vlnkit.world.episode import Episode, Trajectory
from vlnkit.world.house import House

CARD = "width: min-content; min-width: 18em; padding: 0.7em; border: 1px solid #8885; border-radius: 6px"


def episodes_html(
    episodes: Sequence[Episode],
    houses: Mapping[str, House],
    trajectories: Sequence[Trajectory] | None = None,
    score: Scorer | None = None,
    most: int = 6,
) -> str:
    """Give HTML for the first ``most`` episodes, with a trajectory for each in the same order, if there are any."""
    walks = [None] * len(episodes) if trajectories is None else trajectories
    scores = scores_of(trajectories, episodes, houses, score) if trajectories else [{}] * len(episodes)
    shown = list(zip(episodes, walks, scores, strict=True))[:most]
    cards = "".join(_card(episode, houses[episode.item.scan], walk, row) for episode, walk, row in shown)
    rest = f"<p>The first {most} of {len(episodes):,} episodes.</p>" if len(episodes) > most else ""
    return f'<div style="display: flex; flex-wrap: wrap; gap: 0.7em; text-align: left">{cards}</div>{rest}'


def _card(episode: Episode, house: House, walk: Trajectory | None, scores: Scores) -> str:
    facts, task = [house.name], get_task(episode.item.task)
    if walk and "sr" in scores:
        facts.append(OUTCOMES[outcome(walk, scores, success_scores(episode, [scores]))])
    names = [name for name in scores if name in (*task.in_metres, task.selection_score)]
    facts += [f"{task.heading(name)} {scores[name]:z.1f}" for name in names]
    if walk and walk.pre_explored:
        facts.append("pre-explored")
    text = episode.instruction.text or "".join(episode.item.references[:1])
    png = b64encode(png_of(plot_episode(episode, house, walk, title=""))).decode()
    # MathJax would set what lies between two dollar signs as a formula.
    return (
        f'<div class="tex2jax_ignore mathjax_ignore" style="{CARD}"><b>{escape(episode.instr_id)}</b><br>'
        f"<small>{escape(' · '.join(facts))}</small><p>{escape(text)}</p>"
        f'<img src="data:image/png;base64,{png}" alt="The paths from above" style="max-width: 80vw"></div>'
    )
