"""Run a policy over a split, saving as it goes, and score it."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from vlnkit.env.environment import Environment
from vlnkit.env.policies import Policy, RandomPolicy, identify
from vlnkit.errors import InputError, some
from vlnkit.files.predictions import write_trajectories
from vlnkit.jobs.journal import Journal, name_of, sole_job
from vlnkit.metrics.navigation import score_trajectories
from vlnkit.tasks import DEFAULT_TASK
from vlnkit.utils.outputs import check_output
from vlnkit.utils.progress import say, track
from vlnkit.utils.reading import PathLike
from vlnkit.world.episode import Episode, Trajectory
from vlnkit.world.house import House

BATCH_SIZE = 64


@dataclass(frozen=True)
class Evaluation:
    """What a policy did, in the order of the split.

    Attributes:
        scores: The task's mean scores and the number of ``episodes``. ``unanswered`` counts the answers that named no
            choice, if there were any. A split whose answers are withheld has only those counts.
    """

    scores: dict[str, float]
    trajectories: list[Trajectory] = field(repr=False)
    episodes: list[Episode] = field(repr=False)
    houses: Mapping[str, House] = field(repr=False)


def evaluate(
    policy: Policy | str,
    root: PathLike,
    task: str = DEFAULT_TASK,
    split: PathLike | None = None,
    *,
    episodes: int | Collection[str] | None = None,
    batch_size: int = BATCH_SIZE,
    out: PathLike | None = None,
    overwrite: bool = False,
    seed: int = 0,
    **environment: Any,
) -> Evaluation:
    """Run a policy over a split, and score it.

    Args:
        policy: Gives an action for each of some ``Observations``. Or it is ``"random"``, or ``"shortest"``, which
            reads the answers.
        root: The data root.
        task: The name of a registered task.
        split: A split or an annotation file. By default the task's unseen validation split.
        episodes: How many episodes to draw at random, or their ids. By default all.
        batch_size: How many episodes walk at once.
        out: Where to write the file that ``vlnkit score`` and the leaderboards read. Until then, finished episodes
            are kept in ``<out>.unfinished``, and the same call goes on from there.
        overwrite: Replace ``out`` if it exists.
        seed: Decides the order of the episodes, which ones are drawn, and the moves of ``"random"``.
        environment: More of ``Environment``'s arguments, such as ``step_limit`` and ``captions``.
    """
    if batch_size < 1:
        raise InputError(f"batch_size must be at least 1, not {batch_size}.")
    with _journal(out, overwrite) as journal:
        env = Environment(root, task, split, seed=seed, **environment)
        keys = _chosen_keys(env, episodes)
        acting = _built_in(policy, env, seed) if isinstance(policy, str) else policy
        done: dict[str, Trajectory] = {}
        if journal:
            journal.begin(_settings(env, keys, acting, seed))
            saved = [name for key in keys if (name := env.episodes[key].instr_id) in journal]
            done = dict(zip(saved, journal.results(saved, Trajectory), strict=True))
        if done:
            say(f"Going on after {len(done):,} of {len(keys):,} episodes.")

        left = [key for key in keys if env.episodes[key].instr_id not in done]
        for trajectory in track(_walk(env, acting, left, batch_size), "Walking", len(left), unit="episode"):
            done[trajectory.instr_id] = trajectory
            if journal:
                journal.write(trajectory.instr_id, trajectory)

        walked = [episode for episode in env.listed_episodes if episode.instr_id in done]
        trajectories = [done[episode.instr_id] for episode in walked]
        if journal:
            write_trajectories(journal.out, trajectories, walked, env.files.houses)
            journal.discard()
    return Evaluation(_scores(env, trajectories, walked), trajectories, walked, env.files.houses)


def check_evaluation_output(out: PathLike, overwrite: bool) -> None:
    """Refuse to replace a file: a run may have cost hours and money."""
    if Path(out).expanduser().is_dir():
        raise InputError(f"{out} is a folder. Name a file to write.")
    check_output(out, overwrite)


@contextmanager
def _journal(out: PathLike | None, overwrite: bool) -> Iterator[Journal | None]:
    if out is None:
        yield None
        return
    journal = Journal(out)
    with sole_job(journal.out):
        check_evaluation_output(out, overwrite)
        try:
            yield journal
        except BaseException:
            if any(journal.folder.glob("*.result")):
                say(f"The finished episodes are kept in {journal.folder}. Run the same again to go on from there.")
            elif journal.folder.exists():
                journal.discard()
            raise


def _walk(env: Environment, policy: Policy, keys: Sequence[int], batch_size: int) -> Iterator[Trajectory]:
    """Give each episode's trajectory as soon as it ends."""
    for first in range(0, len(keys), batch_size):
        seen = env.reset(keys[first : first + batch_size])
        while seen:
            seen = env.step(policy(seen))
            yield from map(env.trajectory, env.acted[env.ended].tolist())


def _chosen_keys(env: Environment, wanted: int | Collection[str] | None) -> Sequence[int]:
    total = len(env.episodes)
    if wanted is None or isinstance(wanted, int | np.integer):
        if wanted is not None and not 0 < wanted <= total:
            raise InputError(f"{env.split} has {total:,} episodes, so {wanted:,} cannot be drawn.")
        return range(wanted or total)
    keys = {episode.instr_id: key for key, episode in enumerate(env.episodes)}
    names = [wanted] if isinstance(wanted, str) else list(map(str, wanted))
    if unknown := [name for name in names if name not in keys]:
        raise InputError(f"{env.split} has no episode {some(unknown)}. Check the task and the split.")
    if not names:
        raise InputError("The list of episodes is empty.")
    return sorted({keys[name] for name in names})


def _built_in(name: str, env: Environment, seed: int) -> Policy:
    def shortest(seen: object) -> list:
        return env.oracle.actions(shortest=True)

    policies: dict[str, Policy] = {"random": RandomPolicy(seed), "shortest": shortest}
    if name not in policies:
        raise InputError(f"There is no built-in policy {name!r}. Give a function, or one of {', '.join(policies)}.")
    return policies[name]


def _settings(env: Environment, keys: Sequence[int], policy: Policy, seed: int) -> dict[str, Any]:
    """Give all that decides the walks. Data is known by its contents, so it may move between two parts of a run."""
    chosen = [env.episodes[key] for key in keys]
    starts = [(one.instr_id, one.instruction.text, one.item.scan, one.item.path[0], one.item.heading) for one in chosen]
    settings = {"task": env.task.name, "step_limit": int(env.step_limit), "seed": seed}
    settings |= {f"the policy's {name}": value for name, value in identify(policy).items()}
    contents = {"episodes": starts, **env.scenery.contents()}
    return settings | {name: name_of(value) if value else None for name, value in contents.items()}


def _scores(env: Environment, trajectories: list[Trajectory], episodes: list[Episode]) -> dict[str, float]:
    scores: dict[str, float] = {"episodes": len(episodes)}
    if all(episode.item.has_answer for episode in episodes):
        scores = score_trajectories(trajectories, episodes, env.files.houses)
    else:
        say(f"The answers of {env.split} are withheld, so only the leaderboard can score it.")
    if counts := [trajectory.unanswered for trajectory in trajectories if trajectory.unanswered]:
        say(f"{sum(counts):,} answers, in {len(counts):,} episodes, named no choice. Each used up a step.")
        scores["unanswered"] = sum(counts)  # also where there are no scores
    return scores
