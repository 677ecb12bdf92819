import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env

from tests.env.flat_root import write_flat
from vlnkit.env.gym import GymEnvironment


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "task, features", [("r2r", {}), ("reverie", {"view_features": "views.hdf5", "object_features": "objects.hdf5"})]
)
def test_it_passes_gymnasiums_checker(demo_root, task, features):
    check_env(gymnasium.make("vlnkit.env.gym:VLN-v0", root=demo_root, task=task, **features).unwrapped)


def test_a_stop_terminates_and_the_limit_truncates(tmp_path):
    env = GymEnvironment(
        write_flat(tmp_path, "ab"), split="split.json", weights=(1, 2, 0), most_candidates=3, step_limit=2
    )
    observation, _ = env.reset()
    assert observation["action_mask"].tolist() == [1, 1, 0, 1] and observation["candidates"][:, 2].tolist() == [4, 3, 0]
    assert [env.step(action)[1:4] for action in (0, 3)] == [(4, False, False), (2, True, False)]
    env.reset()
    *_, info = masked = env.step(2)
    assert masked[1:4] == (0, False, False) and info["illegal"]
    assert env.step(1)[1:4] == (-1, False, True)


def test_the_actions_after_the_stop_name_objects(demo_root):
    env = GymEnvironment(demo_root, "reverie")
    env.reset(options={"key": 3})
    while (move := env.environment.oracle.actions()[0]).object is None:
        env.step(move.choice)
    assert env.step(env.most_candidates + 1 + move.object)[4]["success"] == 1
    assert env.environment.trajectories[0].object_id == env.environment.episodes[3].item.target.id
