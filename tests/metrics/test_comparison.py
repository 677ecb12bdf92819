from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from tests.world.drawn import flat
from vlnkit import InputError
from vlnkit.metrics import NavigationScores, compare_instructions, compare_trajectories, score_trajectories
from vlnkit.metrics.comparison import paired_bootstrap
from vlnkit.world import Episode, Item, Trajectory

HOUSES = {f"flat{number}": flat() for number in range(40)}
EPISODES = [Episode(f"{scan}_0", Item("r2r", scan, scan, ("a", "b", "c"), 0.0)) for scan in HOUSES]


def run(successes, marked=()):
    """Arrive in the first episodes, and stay at the start in the others."""
    return [
        Trajectory(episode.instr_id, list("abc" if row < successes else "a"), pre_explored=row in marked)
        for row, episode in enumerate(EPISODES)
    ]


def test_the_interval_is_scipys():
    random = np.random.default_rng(0)
    a = 10 * random.normal(size=300)
    b = a + random.exponential(size=300)  # unpaired, the interval would be about 14 times as wide
    found = paired_bootstrap(a[None, :, None], b[None, :, None], ["score"])["score"]
    theirs = stats.bootstrap(
        (a, b), lambda a, b, axis: (b - a).mean(axis), paired=True, method="percentile", random_state=random
    )
    assert (found.low, found.high) == pytest.approx(theirs.confidence_interval, abs=0.1 * theirs.standard_error)


def test_gains_in_a_few_episodes_give_the_binomial_interval_in_any_order():
    sr = compare_trajectories(run(10), run(18)[::-1], EPISODES, HOUSES).scores["sr"]
    low, high = stats.binom.ppf([0.025, 0.975], 40, 8 / 40) * 100 / 40
    assert sr == pytest.approx((25, 45, 20, low, high, None, None))


def test_episodes_of_one_path_are_redrawn_together():
    """Saying each instruction three times adds no evidence, so the interval stays that of 40 paths."""
    episodes = [replace(episode, instr_id=f"{episode.instr_id}{copy}") for episode in EPISODES for copy in range(3)]
    a, b = ([replace(w, instr_id=f"{w.instr_id}{copy}") for w in run(count) for copy in range(3)] for count in (10, 18))
    sr = compare_trajectories(a, b, episodes, HOUSES).scores["sr"]
    assert [sr.low, sr.high] == pytest.approx(stats.binom.ppf([0.025, 0.975], 40, 8 / 40) * 100 / 40)


def test_pythons_scorers_refuse_what_the_commands_refuse():
    walks, metric = run(10), NavigationScores()
    withheld = [replace(episode, item=replace(episode.item, path=("a",))) for episode in EPISODES]
    metric.update(walks[:1] * 2, EPISODES[:1] * 2, HOUSES)
    for score, message in [
        (lambda: score_trajectories(walks + walks[:1], EPISODES, HOUSES), "repeated episodes: flat0_0"),
        (lambda: score_trajectories(walks[:10], EPISODES, HOUSES), "missing 30 of 40"),
        (lambda: compare_trajectories(walks[:10], walks[:10], EPISODES, HOUSES), "missing 30 of 40"),
        (lambda: score_trajectories(walks, withheld, HOUSES), "only a leaderboard can score it"),
        (lambda: NavigationScores().update(walks[::-1], EPISODES, HOUSES), "in the episodes' order"),
        (metric.compute, "repeated episodes"),
    ]:
        with pytest.raises(InputError, match=message):
            score()
    assert score_trajectories(walks[:10], EPISODES, HOUSES, partial=True)["sr"] == 100


def test_runs_are_averaged_in_each_episode():
    comparison = compare_trajectories([run(40), run(0)], [run(40), run(40), run(40), run(0)], EPISODES, HOUSES)
    assert comparison.scores["sr"] == pytest.approx((50, 75, 25, 25, 25, 50 * 2**0.5, 50))
    assert "50.00 +- 70.71  75.00 +- 50.00  +25.00  +25.00 to +25.00  *" in str(comparison)


def test_the_seed_decides_the_interval():
    values = np.random.default_rng(0).normal(size=(2, 1, 50, 1))
    first, again, other = (paired_bootstrap(*values, ["score"], seed) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize(
    ("other", "message"), [(run(3)[1:], "differ in flat0_0"), ([], "empty"), (run(3) * 2, "repeated")]
)
def test_unpaired_runs_are_refused(other, message):
    with pytest.raises(InputError, match=message):
        compare_trajectories(run(3), other, EPISODES, HOUSES)


def test_speakers_are_compared_item_by_item():
    texts = ["Walk past the red sofa.", "Go up two flights of stairs.", "Wait beside a marble sink."]
    cider = compare_instructions([*texts[:2], ""], texts, [[text] for text in texts]).scores["cider"]
    assert cider[:5] == pytest.approx((20 / 3, 10, 10 / 3, 0, 10))  # one draw in 27 takes the last item three times


@pytest.mark.parametrize("marked", [(), (0, 5, 39)])
def test_every_score_shows_pre_exploration_and_only_then(marked, capsys):
    walks, metric = run(10, marked), NavigationScores("r2r")
    for rows in (slice(20), slice(20, 40)):
        metric.update(walks[rows], EPISODES[rows], HOUSES)
    comparison = compare_trajectories(run(10), walks, EPISODES, HOUSES).flat()
    for scores in (score_trajectories(walks, EPISODES, HOUSES), metric.compute(), comparison):
        assert scores.get("pre_explored") == (3 if marked else None)
    assert capsys.readouterr().err.count("Pre-explored: 3 of 40 episodes") == (3 if marked else 0)
