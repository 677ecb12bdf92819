"""Nothing that a policy can reach from an observation holds an answer."""

import gc
import pickle
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import FunctionType

import numpy as np
import pytest

from tests.world.drawn import load, save
from vlnkit.env import Environment, observations
from vlnkit.files.root import DataRoot

PLAIN = (str, int, float, type(None), list, tuple, dict, np.ndarray, Path, partial, FunctionType)


def reachable(start):
    """Follow every reference, into closures and arrays too, but not into classes or a function's module."""
    found, waiting = {}, [start]
    while waiting:
        if id(one := waiting.pop()) in found or isinstance(one, type):
            continue
        found[id(one)] = one
        if isinstance(one, np.ndarray):
            waiting += [one.base, *(one.flat if one.dtype == object else ())]
        elif isinstance(one, FunctionType):
            waiting += [one.__defaults__, one.__kwdefaults__, *(cell.cell_contents for cell in one.__closure__ or ())]
        else:
            waiting += [*gc.get_referents(one), *(one if isinstance(one, dict) else ())]
    return list(found.values())


@pytest.mark.parametrize(
    "task, objects", [("r2r", None), ("reverie", None), ("reverie", "objects.hdf5"), ("soon", "soon_objects.hdf5")]
)
def test_every_reference_from_an_observation_is_harmless(demo_root, tmp_path, task, objects):
    for scan in DataRoot(demo_root).houses.names():
        (tmp_path / scan).mkdir()
    env = Environment(demo_root, task, view_features="views.hdf5", object_features=objects, pictures=tmp_path)
    seen, item = env.reset([0]), env.episodes[0].item
    house, own = env.files.houses[item.scan], [one for one in reachable(env) if isinstance(one, np.ndarray)]
    secrets = {env.episodes[0].instr_id, item.id, *([item.target.id, item.target.name] if item.target else ())}
    while seen:
        found = reachable([seen, seen[0]])
        assert all(isinstance(one, PLAIN) or type(one).__module__ == observations.__name__ for one in found)
        texts = {one for one in found if isinstance(one, str)}
        assert not texts & secrets
        assert texts & set(house.viewpoints) == {seen[0].viewpoint, *(way.viewpoint for way in seen[0].candidates)}
        arrays = [one for one in found if isinstance(one, np.ndarray)]
        assert not any(np.may_share_memory(array, table) for array in arrays for table in own)
        seen = env.step(env.oracle.moves())
    assert any(one is item for one in reachable(env.oracle))  # the search does find answers where they are


def test_observations_are_the_same_bytes_under_other_answers_ids_and_object_names(own_root):
    def watch(change):
        env, said = Environment(own_root, "reverie", "train", view_features="views.hdf5", step_limit=3), []
        env.episodes[:] = [change(episode) for episode in env.episodes]
        seen = env.reset()
        while seen:
            said.append((pickle.dumps(seen), [one.describe() for one in seen]))
            seen = env.step(seen.candidates.mask.sum(axis=1) - 1)
        return said

    def blind(episode):
        item = replace(episode.item, id="0", path=episode.item.path[:1], target=None)
        return replace(episode, instr_id="0", item=item)

    before = watch(lambda episode: episode)
    for file in own_root.glob("REVERIE/BBox/*.json"):
        ((viewpoint, boxes),) = load(file).items()
        save(file, {viewpoint: {key: box | {"name": "thing"} for key, box in boxes.items()}})
    assert watch(blind) == before


def test_keys_do_not_follow_the_file_where_neighbours_share_their_goal(demo_root):
    env = Environment(demo_root, split="train")
    places = [env.listed_episodes.index(env.episodes[key]) for key in env.reset().keys]
    assert sorted(places) == list(range(36))
    assert np.mean(np.diff(np.array(places) // 3) == 0) < 0.2  # two thirds in the file's order
    assert Environment(demo_root, split="train", seed=1).episodes != env.episodes
