"""The agent against what DUET's own code does with the same tiny weights, in real and in generated houses."""

import gzip
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from vlnkit import R2RDataModule, REVERIEDataModule, WPCLAgent
from vlnkit.agent.expert import NO_LABEL, object_labels
from vlnkit.agent.weights.duet_names import convert, flat_state
from vlnkit.metrics import score_trajectory
from vlnkit.world import Trajectory

GENERATED = Path(__file__).with_name("recorded")
EVALUATOR_NAMES = {"trajectory_lengths": "tl", "nav_error": "ne", "success": "sr", "oracle_success": "osr"}


@pytest.fixture(scope="module", params=["generated r2r", "generated reverie", "real r2r", "real reverie"])
def case(request):
    houses, task = request.param.split()
    if houses == "generated":
        return read_case(task, GENERATED, GENERATED, object_size=12)
    root, reference = map(request.getfixturevalue, ("real_root", "reference"))
    return read_case(task, root, reference / "duet_parity", object_size=16)


def read_case(task, root, folder, object_size):
    options = {"view_features": folder / "view_features.hdf5", "feature_size": 16}
    if task == "r2r":
        data = R2RDataModule(root, **options)
    else:
        objects = {"object_features": folder / "object_features.hdf5", "object_feature_size": object_size}
        data = REVERIEDataModule(root, **options, **objects)
    recorded = json.loads(gzip.decompress((folder / f"{task}_outputs.json.gz").read_bytes()))
    batch = data.batch(str(folder / f"{task.upper()}_val_unseen_enc.json"))
    return folder / f"{task}_tiny.pt", batch, recorded


def named(batch, instr_ids):
    by_id = {episode.instr_id: episode for episode in batch.episodes}
    return replace(batch, episodes=[by_id[name] for name in instr_ids])


def assert_logits(found, recorded):
    expected = [-np.inf if logit is None else logit for logit in recorded]
    np.testing.assert_allclose(found[: len(expected)], expected, atol=1e-4, rtol=0)
    assert (found[len(expected) :] == -np.inf).all()


def assert_step(agent, rollout, row, recorded):
    steps, scores, batch = rollout.steps, rollout.scores, rollout.context.batch
    house = batch.houses[steps.episode[row]]
    slots = {house.viewpoints[node]: slot for slot, node in enumerate(steps.nodes[row, steps.known[row]]) if slot}
    order = [slots.get(name, 0) for name in recorded["map_nodes"]]
    assert sorted(order) == list(range(steps.known[row].sum()))
    assert (house.viewpoints[steps.viewpoint[row]], steps.facing[row]) == (
        recorded["viewpoint"],
        recorded["view_index"],
    )
    assert steps.visit[row, order].tolist() == recorded["step_ids"]
    np.testing.assert_allclose(steps.positions[row, order], recorded["map_pos_fts"], atol=1e-5)
    assert_logits(scores.logits[row, order].numpy(), recorded["fused_logits"])
    assert_logits(scores.global_logits[row, order].numpy(), recorded["global_logits"])
    assert_logits(scores.local_logits[row].numpy(), recorded["local_logits"])
    here = steps[np.array([row])]
    experts = recorded.get("expert_ties", [recorded["expert"]])
    assert agent.expert(rollout.context, here)[0] in [NO_LABEL if one < 0 else order[one] for one in experts]
    if "obj_logits" in recorded:
        assert_logits(scores.object_logits[row].numpy(), recorded["obj_logits"])
        assert object_labels(batch, here)[0] == (NO_LABEL if recorded["obj_target"] is None else recorded["obj_target"])


@pytest.mark.parametrize("batch_size", [1, 5, 64])
@torch.no_grad()
def test_greedy_walks_logits_and_objects_equal_duets(case, batch_size):
    path, batch, recorded = case
    agent = WPCLAgent.from_duet(path, num_heads=2)
    episodes = recorded["episodes"]
    assert len(episodes) == len(batch) >= 20
    for start in range(0, len(episodes), batch_size):
        expected = episodes[start : start + batch_size]
        rollout = agent.rollout(named(batch, [episode["instr_id"] for episode in expected]))
        for number, (trajectory, episode) in enumerate(zip(rollout.trajectories, expected, strict=True)):
            assert trajectory.viewpoints == [viewpoint for hop in episode["trajectory"] for viewpoint in hop]
            assert trajectory.object_id == episode.get("pred_objid")
            for row, step in zip(np.flatnonzero(rollout.steps.episode == number), episode["steps"], strict=True):
                assert_step(agent, rollout, row, step)


def duet_gradients(agent, path):
    """Carry the agent's gradients back through the conversion, to DUET's own tensors."""
    theirs = {key: value.requires_grad_() for key, value in flat_state(torch.load(path, weights_only=True)).items()}
    ours = dict(agent.named_parameters())
    pairs = [(tensor, ours[name].grad) for name, tensor in convert(theirs, path).items() if ours[name].grad is not None]
    torch.autograd.backward(*zip(*pairs, strict=True))
    return {f"vln_bert.{key}": 0.0 if value.grad is None else value.grad.norm().item() for key, value in theirs.items()}


@pytest.mark.parametrize("batch_size", [1, 3, 8])
def test_teacher_loss_and_gradient_norms_equal_duets(case, batch_size):
    path, batch, recorded = case
    expected = recorded["losses"]["teacher"]
    agent, batch = WPCLAgent.from_duet(path, num_heads=2), named(batch, expected["instr_ids"])
    total = 0
    for start in range(0, len(batch), batch_size):
        part = batch[start : start + batch_size]
        rollout = agent.rollout(part, "teacher")
        loss = agent.action_loss(rollout) + (agent.grounding_loss(rollout) if agent.object_feature_size else 0)
        total = total + loss * len(part) / len(batch)
    total.backward()

    assert total.item() == pytest.approx(expected["loss"], rel=1e-5)
    norms = duet_gradients(agent, path)
    assert norms.keys() == expected["grad_norms"].keys()
    for name, norm in expected["grad_norms"].items():
        np.testing.assert_allclose(norms[name], norm or 0.0, rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("task", ["r2r", "reverie"])
def test_noisy_walks_score_as_in_duets_evaluator(task):
    _, batch, recorded = read_case(task, GENERATED, GENERATED, object_size=12)
    assert {walk["scores"]["success"] for walk in recorded["noisy_walks"]} == {0, 1}
    for walk in recorded["noisy_walks"]:
        one = named(batch, [walk["instr_id"]])
        trajectory = Trajectory(walk["instr_id"], walk["viewpoints"], walk["object_id"])
        found = score_trajectory(trajectory, *one.episodes, *one.houses, "annotated")
        theirs = {EVALUATOR_NAMES.get(name, name.lower()): value for name, value in walk["scores"].items()}
        shared = found.keys() & theirs.keys()
        assert len(shared) >= 6
        assert {name: found[name] for name in shared} == pytest.approx(
            {name: theirs[name] * (1 if name in ("tl", "ne") else 100) for name in shared}
        )
