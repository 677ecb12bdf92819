from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
import torch
from scipy.sparse import csgraph

from tests.agent.small import CAPTION_STYLE, Wanderer, small_agent, small_data
from vlnkit import InputError, WPCLAgent
from vlnkit.agent import STOP
from vlnkit.env.atlas import Atlas
from vlnkit.env.maps import Maps
from vlnkit.env.walks import Walks
from vlnkit.files import FeatureStore
from vlnkit.training.dropout import Dropout
from vlnkit.world import Episode, House, Instruction, Item, Target

STYLES = {
    "duet": {},
    "captions": CAPTION_STYLE | {"local_layers": 0},
    "local only": {"map_layers": 0},
}


class StepByStep(WPCLAgent):
    independent_steps = False


def by_episode(rollout):
    """Each episode's possible logits at each step, which do not depend on padding."""
    logits, episodes = rollout.scores.logits, rollout.steps.episode
    return [[row[row.isfinite()] for row in logits[episodes == episode]] for episode in range(episodes.max() + 1)]


@pytest.mark.parametrize(("task", "style"), [*(("r2r", style) for style in STYLES), ("soon", "duet")])
def test_one_parallel_pass_equals_step_by_step(demo_root, task, style):
    batch = small_data(demo_root, task).batch("train")[::4]
    results = []
    for cls in (WPCLAgent, StepByStep):
        agent = small_agent(demo_root, task, cls, **STYLES[style])
        rollout = agent.rollout(batch, "teacher")
        assert len(rollout._scores) == (1 if cls is WPCLAgent else rollout.steps.time.max() + 1)
        agent.action_loss(rollout).backward()
        gradients = {name: parameter.grad for name, parameter in agent.named_parameters()}
        results.append((vars(rollout.scores), gradients))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("style", STYLES)
@torch.no_grad()
def test_batches_and_shared_panoramas_do_not_change_greedy_walks(demo_root, style):
    batch = small_data(demo_root).batch("val_unseen")
    together = small_agent(demo_root, seed=1, **STYLES[style]).rollout(batch)
    assert len(together.context.encoded_poses) < len(together.steps)
    assert len(together.steps) > len(batch)
    agent = small_agent(demo_root, cls=StepByStep, seed=1, **STYLES[style])
    alone = [agent.rollout(batch[row : row + 1]) for row in range(len(batch))]
    assert together.trajectories == [rollout.trajectories[0] for rollout in alone]
    torch.testing.assert_close(by_episode(together), [by_episode(rollout)[0] for rollout in alone], rtol=0, atol=1e-4)


@pytest.mark.parametrize(("task", "style"), [("r2r", "captions"), ("reverie", "duet")])
@torch.no_grad()
def test_the_policy_sees_neither_the_goal_nor_unexplored_places(demo_root, tmp_path, task, style):
    agent = small_agent(demo_root, task, **STYLES[style])
    batch = small_data(demo_root, task).batch("train")[:1]
    (episode,), (house,), scenes = batch.episodes, batch.houses, batch.scenes
    item, moves = episode.item, [episode.item.path[1:2]]
    before = agent.rollout(batch, moves=moves)
    visited = np.isin(house.viewpoints, item.path[:2])
    seen = visited | house.adjacent[visited].any(axis=0)
    assert not seen.all()

    def after(moved, rewired, repainted):
        positions = house.positions + 5 * moved[:, None] * np.random.default_rng(0).normal(size=(len(house), 3))
        changed = House(house.name, house.viewpoints, positions, house.adjacent ^ np.outer(rewired, rewired))
        views = (
            (f"{house.name}_{name}", scenes.views(house.name, name) * (-1 if repaint else 1))
            for name, repaint in zip(house.viewpoints, repainted, strict=True)
        )
        store = FeatureStore.write(tmp_path / str(len([*tmp_path.iterdir()])), views, {})
        other = replace(item, path=item.path[:1], target=item.target and Target(item.path[:1], "0", "piano"))
        new_scenes = replace(scenes, houses={house.name: changed}, view_store=store, object_lists=None)
        return agent.rollout(replace(batch, episodes=[replace(episode, item=other)], scenes=new_scenes), moves=moves)

    torch.testing.assert_close(vars(after(~seen, ~visited, ~visited).scores), vars(before.scores), rtol=0, atol=0)
    # The same changes to what it has seen do show.
    assert not torch.equal(after(~seen, ~visited, visited).scores.logits, before.scores.logits)
    assert not torch.equal(after(~visited, ~visited, ~visited).scores.logits, before.scores.logits)


def maps_in(house, starts, headings):
    items = [Item("r2r", "0", house.name, (start,), heading) for start, heading in zip(starts, headings, strict=True)]
    return Maps(Walks([Episode(item.id, item) for item in items], Atlas([house])))


def test_map_distances_pass_only_through_visited_nodes():
    random = np.random.default_rng(0)
    positions = random.uniform(0, 12, (70, 3)).astype(np.float32).astype(float)
    gaps = np.linalg.norm(positions[:, None] - positions, axis=2)
    house = House("maze", [str(row) for row in range(70)], positions, gaps < 4)
    maps, episodes = maps_in(house, "01", [0.0, 1.0]), np.arange(2)
    for _ in range(20):
        steps = maps.observe(episodes)
        for row in episodes:
            nodes, visited = steps.nodes[row, steps.known[row]][1:], steps.visit[row, steps.known[row]][1:] > 0
            edges = (gaps * house.adjacent)[np.ix_(nodes, nodes)]
            expected = csgraph.dijkstra(edges * visited[:, None], indices=steps.here[row] - 1)
            np.testing.assert_allclose(steps.distances[row, steps.here[row], 1 : len(nodes) + 1], expected, atol=1e-4)
        slots = np.array([random.choice(np.flatnonzero(choices)[1:]) for choices in steps.choices])
        walked = [len(path) - 1 for path in maps.walks.paths]
        maps.move(episodes, slots)
        for row, hops in enumerate(path[start:] for path, start in zip(maps.walks.paths, walked, strict=True)):
            assert house.adjacent[hops[:-1], hops[1:]].all()
            assert gaps[hops[:-1], hops[1:]].sum() == pytest.approx(steps.distances[row, steps.here[row], slots[row]])
    assert steps.known.shape[1] > 40


def test_offsets_are_measured_in_the_starting_pose():
    house = House("line", "ab", np.array([[0.0, 0, 0], [4.0, 0, 2]]), ~np.eye(2, dtype=bool))
    steps = maps_in(house, "aa", [0, np.pi / 2]).observe(np.arange(2))
    route = [np.hypot(4, 2) / 10, 1 / 5]
    np.testing.assert_allclose(steps.offsets[:, 2], [[1, 0, 1, *route], [0, 1, 1, *route]], atol=1e-6)


@pytest.mark.parametrize(("step_limit", "decisions"), [(5, 5), (None, 12)])
@torch.no_grad()
def test_a_walk_ends_at_the_limit_or_with_the_map_and_returns_to_its_best_stop(demo_root, step_limit, decisions):
    batch = small_data(demo_root).batch("train")[:1]
    rollout = small_agent(demo_root, cls=Wanderer, step_limit=step_limit).rollout(batch)
    assert len(rollout.steps) == decisions
    best = rollout.steps.viewpoint[rollout.scores.logits.softmax(dim=1)[:, STOP].argmax()]
    assert batch.houses[0].trace(rollout.trajectories[0].viewpoints, "The walk")[-1] == best


def test_the_teacher_walks_the_annotated_path(demo_root):
    batch = small_data(demo_root).batch("train")[::3]
    rollout = small_agent(demo_root).rollout(batch, "teacher")
    assert [tuple(trajectory.viewpoints) for trajectory in rollout.trajectories] == [item.path for item in batch.items]


@torch.no_grad()
def test_sampling_follows_the_policys_probabilities(demo_root):
    agent, batch = small_agent(demo_root, step_limit=1), small_data(demo_root).batch("train")[:1]
    rollout = agent.rollout(batch, "sample")
    scores = replace(rollout.scores, logits=torch.tensor([0.2, 0.0, 0.7, 0.1]).log().expand(20_000, 4))
    shares = agent.choose(rollout.context, rollout.steps, scores).bincount() / 20_000
    torch.testing.assert_close(shares, torch.tensor([0.2, 0.0, 0.7, 0.1]), atol=0.01, rtol=0)


def test_a_move_to_an_unseen_or_visited_node_is_refused(demo_root):
    agent, batch = small_agent(demo_root), small_data(demo_root).batch("train")[:1]
    path = batch.items[0].path
    with pytest.raises(InputError, match="has not seen"):
        agent.rollout(batch, moves=[path[-1:]])
    with pytest.raises(InputError, match="unvisited"):
        agent.rollout(batch, moves=[[path[1], path[0]]])


def test_long_instructions_are_cut_with_a_warning(demo_root):
    encoder = small_agent(demo_root, max_tokens=8).text_encoder
    with pytest.warns(UserWarning, match="max_tokens=8"):
        states, _ = encoder([Instruction("walk " * 1000)])
    assert states.shape[1] == 8


@pytest.mark.parametrize("frozen", [True, False])
def test_a_pretrained_text_model_trains_only_if_asked(demo_root, tiny_bert, frozen):
    agent = small_agent(demo_root, text_model=tiny_bert, freeze_text_model=frozen, dropout=0.0)
    batch = small_data(demo_root).batch("train")[:6]
    together, mask = agent.encode_text(batch)
    shortest = mask.sum(axis=1).argmin()
    assert not mask[shortest].all()
    torch.testing.assert_close(
        agent.encode_text(batch[shortest : shortest + 1])[0][0], together[shortest, mask[shortest]]
    )
    agent.train().action_loss(agent.rollout(batch, "teacher")).backward()
    model = agent.text_encoder.model
    assert model.training != frozen
    assert (model.embeddings.word_embeddings.weight.grad is None) == frozen


def test_new_weights_replace_cached_text_states(demo_root, tiny_bert):
    agent, batch = small_agent(demo_root, text_model=tiny_bert), small_data(demo_root).batch("train")[:1]
    before = agent.encode_text(batch)[0]
    changed = {
        f"text_encoder.model.{key}": -value
        for key, value in agent.text_encoder.model.named_parameters()
        if ".word_emb" in key
    }
    agent.load_state_dict(agent.state_dict() | changed)
    assert not torch.allclose(agent.encode_text(batch)[0], before)


@pytest.mark.parametrize("share", [0.1, 0.4, 0.9])
def test_dropout_drops_its_share_and_keeps_the_mean(share):
    torch.manual_seed(0)
    dropped = Dropout(share)(torch.ones(333, 601))
    assert (dropped == 0).float().mean() == pytest.approx(share, abs=0.005)
    assert dropped.unique().tolist() == pytest.approx([0, 1 / (1 - share)])


def test_a_typed_instruction_is_followed_as_an_episodes_would_be(demo_root):
    agent, batch = small_agent(demo_root, seed=1), small_data(demo_root).batch("val_unseen")[:1]
    (expected,), (item,) = agent.rollout(batch).trajectories, batch.items
    typed = agent.train().follow(item.references[0], batch.scenes, item.scan, item.path[0], item.heading)
    assert typed.viewpoints == expected.viewpoints
    assert agent.training
    with pytest.raises(InputError, match="no viewpoint attic"):
        agent.follow("go up", batch.scenes, item.scan, "attic")


@torch.no_grad()
def test_recorded_decisions_name_the_moves_that_were_made(demo_root):
    rollout = small_agent(demo_root, seed=1).rollout(small_data(demo_root).batch("val_unseen"))
    assert rollout.explained_trajectories == rollout.trajectories
    for episode, trajectory in enumerate(rollout.explained_trajectories):
        stops = rollout.scores.logits[rollout.steps.episode == episode].softmax(dim=1)[:, STOP]
        assert [each.stop for each in trajectory.decisions] == pytest.approx(stops.tolist(), abs=1e-3)
        for decision, following in pairwise(trajectory.decisions):
            assert decision.moves[following.viewpoint] == max(decision.moves.values())
            assert decision.stop + sum(decision.moves.values()) == pytest.approx(1, abs=0.01)
