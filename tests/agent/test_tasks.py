"""Each episode is walked by its own task's rules: its teacher, step limit, objects and revisits."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.agent.small import CAPTION_STYLE, Wanderer, quiet_trainer, small_agent, small_data
from vlnkit import InputError, WPCLAgent, WPCLPretrainer
from vlnkit.agent import STOP
from vlnkit.agent.expert import task_labels
from vlnkit.agent.walking import walk
from vlnkit.data import Batch, Scenes
from vlnkit.files import DataRoot, FeatureStore
from vlnkit.tasks.measures import Walk
from vlnkit.world import Trajectory
from vlnkit.world.episode import episodes_of


def changed(batch, change):
    episodes = [replace(each, item=replace(each.item, **change(each.item))) for each in batch.episodes]
    return replace(batch, episodes=episodes)


def there_and_back(batch, task="r4r"):
    """Walk each path, come back to its start, and set out again."""
    return changed(batch, lambda item: {"task": task, "path": item.path + item.path[-2::-1] + item.path[1:2]})


def joined(*batches):
    return replace(batches[0], episodes=[episode for batch in batches for episode in batch.episodes])


def test_the_teacher_walks_every_loop(demo_root):
    batch = there_and_back(small_data(demo_root).batch("train")[::3])
    agent = small_agent(demo_root, **CAPTION_STYLE)
    rollout = agent.rollout(batch, "teacher")
    assert [tuple(each.viewpoints) for each in rollout.trajectories] == [item.path for item in batch.items]
    assert rollout.log_probabilities.isfinite().all()
    agent.independent_steps = False
    torch.testing.assert_close(vars(agent.rollout(batch, "teacher").scores), vars(rollout.scores), atol=1e-4, rtol=0)


@torch.no_grad()
def test_a_node_visited_twice_is_its_latest_panorama(demo_root):
    seen = []

    class Watched(WPCLAgent):
        def score(self, context, steps, panoramas, views, nodes):
            seen.append((nodes[0, steps.here[0]], views[0].mean(dim=0)))
            return super().score(context, steps, panoramas, views, nodes)

    small_agent(demo_root, cls=Watched).rollout(there_and_back(small_data(demo_root).batch("train")[:1]), "teacher")
    torch.testing.assert_close(*zip(*seen, strict=True))


def test_daggers_expert_leads_along_the_path_and_not_to_the_goal(demo_root):
    batch = there_and_back(small_data(demo_root).batch("train")[::3])
    agent = small_agent(demo_root)
    agent.choose = lambda context, steps, _: torch.as_tensor(agent.expert(context, steps))
    obedient = agent.rollout(batch, "dagger")  # each path's first move reaches its goal
    assert [tuple(each.viewpoints) for each in obedient.trajectories] == [item.path for item in batch.items]


def trajectories(batch, walked):
    walks = zip(batch.episodes, batch.houses, walked.maps.walks.paths, strict=True)
    return [Trajectory(each.instr_id, [house.viewpoints[row] for row in rows]) for each, house, rows in walks]


def test_after_mistakes_the_expert_still_leads_to_the_paths_end(demo_root):
    batch = there_and_back(small_data(demo_root).batch("train"))
    random = np.random.default_rng(0)

    def pick(steps):
        if steps.time[0] >= 4:
            return task_labels(batch, steps, teaching=False)
        return 1 + (steps.choices * random.random(steps.choices.shape))[:, 1:].argmax(axis=1)

    walked = walk(batch, np.full(len(batch), 99), pick)
    assert (walked.actions == STOP).sum() == len(batch)
    assert [each.viewpoints[-1] for each in trajectories(batch, walked)] == [item.path[-1] for item in batch.items]


@pytest.mark.parametrize(("task", "split"), [("r4r", "val_seen"), ("rxr", "val_train_seen"), ("cvdn", "val_seen")])
def test_the_teacher_has_ndtw_100_on_real_paths(real_root, tmp_path, task, split):
    files = DataRoot(real_root, task)
    items = files.items(split)
    episodes = episodes_of(replace(item, instructions=item.instructions[:1]) for item in items)
    unread = FeatureStore.write(tmp_path / "views", [("a_b", np.ones((36, 1)))], {})
    batch = Batch(episodes, Scenes(files.houses, unread, 1))
    walked = walk(batch, np.full(len(batch), 40), lambda steps: task_labels(batch, steps, teaching=True))
    assert [each.viewpoints for each in trajectories(batch, walked)] == [list(item.path) for item in batch.items]
    pairs = zip(trajectories(batch, walked), batch.episodes, batch.houses, strict=True)
    assert {Walk(*pair, "shortest").fidelity(True)["ndtw"] for pair in pairs} == {100}


@torch.no_grad()
def test_a_mixed_batch_walks_as_its_parts_do(demo_root):
    agent, seeking = small_agent(demo_root, "reverie", seed=1), small_data(demo_root, "reverie").batch("train")[:9:3]
    directed = changed(seeking, lambda item: {"task": "r2r", "target": None})
    parts = seeking, directed, there_and_back(directed)
    for mode in ("greedy", "teacher"):
        together, apart = agent.rollout(joined(*parts), mode), [agent.rollout(part, mode) for part in parts]
        assert together.trajectories == [each for rollout in apart for each in rollout.trajectories]
        for number, rollout in enumerate(apart):
            rows = together.steps.episode // 3 == number
            torch.testing.assert_close(together.log_probabilities[rows], rollout.log_probabilities, atol=1e-4, rtol=0)
    assert [each.object_id is not None for each in together.trajectories] == [True] * 3 + [False] * 6


def test_each_episode_has_its_own_teacher(demo_root):
    batch = small_data(demo_root).batch("train")[:1]
    path = batch.items[0].path
    roundabout = {"path": (path[0], path[1], path[2], path[1])}
    parts = [changed(batch, lambda _, task=task: roundabout | {"task": task}) for task in ("reverie", "r2r", "r4r")]
    walks = small_agent(demo_root).rollout(joined(*parts), "teacher").trajectories
    assert [tuple(each.viewpoints) for each in walks] == [path[:2], path[:3], roundabout["path"]]


@torch.no_grad()
def test_each_episode_has_its_own_step_limit(demo_root):
    batch = small_data(demo_root).batch("train")[:1]
    parts = [changed(batch, lambda _, task=task: {"task": task}) for task in ("r2r", "r4r", "cvdn")]
    rollout = small_agent(demo_root, cls=Wanderer).rollout(joined(*parts))
    assert np.bincount(rollout.steps.episode).tolist() == [12, 30, 40]  # R2R's walk runs out of unvisited nodes


def test_a_step_limit_must_fit_the_paths_and_the_step_embeddings(demo_root):
    batch = small_data(demo_root).batch("train")[:1]
    long = changed(batch, lambda item: {"task": "r4r", "path": item.path[:2] * 16})
    assert len(small_agent(demo_root).rollout(long, "teacher").steps) == 32  # beyond the task's own 30
    with pytest.raises(InputError, match="takes 32 decisions, but step_limit is 31"):
        small_agent(demo_root, step_limit=31).rollout(long, "teacher")
    with pytest.raises(InputError, match="step_embeddings to 31"):
        small_agent(demo_root, step_embeddings=20).rollout(long)


def test_pretraining_takes_the_loops_too(demo_root):
    agent, batch = small_agent(demo_root, cls=WPCLPretrainer), there_and_back(small_data(demo_root).batch("train")[::6])
    assert agent.draw_moves(batch) == [list(item.path[1:]) for item in batch.items]
    assert all(term.isfinite() for term in agent.losses(batch).values())


def test_an_agent_with_an_object_head_trains_where_there_are_no_objects(demo_root, tmp_path):
    agent, data = small_agent(demo_root, "reverie"), small_data(demo_root)
    trainer = quiet_trainer(tmp_path, max_steps=1, limit_val_batches=1)
    trainer.fit(agent, data)
    assert trainer.callback_metrics["train/og"] == 0 < trainer.callback_metrics["train/sap"]
    assert {each.object_id for each in agent.eval().rollout(data.batch("val_unseen")).trajectories} == {None}


def test_an_agent_without_objects_names_none_and_has_no_object_scores(demo_root, tmp_path):
    agent = small_agent(demo_root)
    data = small_data(demo_root, "reverie", object_features=None, object_feature_size=None, val_splits=["val_unseen"])
    walks = agent.rollout(data.batch("val_unseen")).trajectories
    assert {(each.object_id, each.object_direction) for each in walks} == {(None, None)}
    (scores,) = quiet_trainer(tmp_path).validate(agent, data, verbose=False)
    assert "val_unseen/spl" in scores
    assert "val_unseen/rgs" not in scores
    with pytest.raises(InputError, match="object_features"):
        quiet_trainer(tmp_path).validate(small_agent(demo_root, "reverie"), data)
