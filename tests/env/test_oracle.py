from itertools import groupby

import numpy as np
import pytest

from tests.env.flat_root import towards, write_flat
from vlnkit.env import Action, Environment
from vlnkit.errors import InputError
from vlnkit.metrics import score_trajectory


def led(env, first_moves="", shortest=False):
    """Make some moves in every episode, and then follow the expert."""
    seen = env.reset()
    for viewpoint in first_moves:
        seen = env.step([towards(one, viewpoint) for one in seen])
    while seen:
        seen = env.step(env.oracle.actions(shortest))
    return env.trajectories


@pytest.mark.parametrize(
    "task, path, first_moves, shortest, expected",
    [
        ("r2r", "aebc", "", False, "aebc"),
        ("r2r", "aebc", "", True, "abc"),
        ("r2r", "abc", "e", False, "aebc"),
        ("r4r", "abcfcbea", "", False, "abcfcbea"),
        ("r4r", "abcbc", "", False, "abcbc"),
        ("r4r", "abcfcb", "e", False, "aebcfcb"),
        ("r4r", "abcfcbea", "", True, "a"),
    ],
)
def test_the_expert_in_the_flat(tmp_path, task, path, first_moves, shortest, expected):
    env = Environment(write_flat(tmp_path, path), task, "split.json")
    assert "".join(led(env, first_moves, shortest)[0].viewpoints) == expected


@pytest.mark.parametrize(
    "task, objects, score",
    [("reverie", None, "rgspl"), ("reverie", "objects.hdf5", "rgspl"), ("soon", "soon_objects.hdf5", "det_spl")],
)
def test_the_expert_names_the_target(demo_root, task, objects, score):
    env = Environment(demo_root, task, "train", object_features=objects)
    for walk, episode in zip(led(env), env.episodes, strict=True):
        assert score_trajectory(walk, episode, env.files.houses[episode.item.scan])[score] == pytest.approx(100)


def test_rewards_add_up_to_the_scores(demo_root):
    env, random = Environment(demo_root, split="train", step_limit=5), np.random.default_rng(0)
    env.step([0] * len(env.reset(range(5))))
    env.oracle.rewards()  # of an earlier batch, which must leave no trace
    seen, totals = env.reset(), np.zeros((3, len(env.episodes)))
    starts = env.trajectories
    while seen:
        wander = [Action(None if random.random() < 0.3 else int(random.integers(len(one.candidates)))) for one in seen]
        actions = [pair[int(random.random() < 0.7)] for pair in zip(wander, env.oracle.actions(), strict=True)]
        rows, seen = seen.rows, env.step(actions)
        totals[:, rows] += env.oracle.rewards()
    for start, walk, episode, total in zip(starts, env.trajectories, env.episodes, totals.T, strict=True):
        first, last = (score_trajectory(one, episode, env.files.houses[episode.item.scan]) for one in (start, walk))
        expected = first["ne"] - last["ne"], last["sr"] / 100, (last["ndtw"] - first["ndtw"]) / 100
        assert total == pytest.approx(expected)
    assert 0 < totals[1].mean() < 1


def test_a_test_split_walks_but_has_no_expert(demo_root):
    env = Environment(demo_root, split="test")
    env.step([0] * len(env.reset()))
    for question in (env.oracle.moves, env.oracle.rewards):
        with pytest.raises(InputError, match="withheld"):
            question()


@pytest.mark.parametrize("task, split", [("r4r", "val_seen"), ("cvdn", "val_seen")])
def test_the_expert_walks_real_paths_that_loop(real_root, task, split):
    env = Environment(real_root, task, split, captions=False, step_limit=200)
    paths = [[viewpoint for viewpoint, _ in groupby(episode.item.path)] for episode in env.episodes]
    assert any(len(set(path)) < len(path) for path in paths)
    assert [walk.viewpoints for walk in led(env)] == paths

    seen, random = env.reset(range(150)), np.random.default_rng(0)
    while seen:  # from anywhere, it comes to the end and stops
        seen = env.step(random.integers(seen.candidates.mask.sum(axis=1)) if seen.step < 4 else env.oracle.moves())
    assert all(
        len(walk.viewpoints) < 200 and walk.viewpoints[-1] == path[-1]
        for walk, path in zip(env.trajectories, paths, strict=False)
    )
