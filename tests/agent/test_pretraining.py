import numpy as np
import pytest
import torch
from torch.nn import functional

from tests.agent.small import assert_same_weights, quiet_trainer, small_agent, small_data
from vlnkit import InputError, WPCLPretrainer
from vlnkit.agent import STOP
from vlnkit.agent.expert import local_labels

CLASSES = {"view_classes": 4, "object_classes": 4}


def test_the_action_loss_sums_three_cross_entropies_over_every_step(demo_root):
    agent, batch = small_agent(demo_root, cls=WPCLPretrainer), small_data(demo_root).batch("train")[::6]
    terms = []
    for row, (item, house) in enumerate(zip(batch.items, batch.houses, strict=True)):
        for time, here in enumerate(item.path):  # each step on its own, as DUET samples them
            rollout = agent.rollout(batch[row : row + 1], moves=[item.path[1 : time + 1]])
            slot = local = 0
            if here != item.path[-1]:
                slot = 1 + rollout.steps.nodes[-1, 1:].tolist().index(house.index(item.path[time + 1]))
                local = 1 + [candidate.viewpoint for candidate in house.candidates(here)].index(item.path[time + 1])
            scores = rollout.scores
            labelled = ((scores.logits, slot), (scores.global_logits, slot), (scores.local_logits, local))
            terms.append(sum(functional.cross_entropy(logits[-1], torch.tensor(label)) for logits, label in labelled))
    torch.testing.assert_close(agent.losses(batch)["sap"], torch.stack(terms).mean())


def test_off_path_walks_are_labelled_with_the_way_to_the_goal(demo_root):
    agent = small_agent(demo_root, "reverie", WPCLPretrainer, off_path_share=1.0)
    batch = small_data(demo_root, "reverie").batch("train")
    rollout = agent.rollout(batch, "teacher", agent.draw_moves(batch))
    ends = [walk.viewpoints[-1] == item.path[-1] for walk, item in zip(rollout.trajectories, batch.items, strict=True)]
    assert np.mean(ends) < 0.4
    steps = rollout.steps
    for row, local in enumerate(local_labels(batch, steps, rollout.labels)):
        house, here = batch.houses[steps.episode[row]], steps.viewpoint[row]
        to_goal = house.distances[house.index(batch.items[steps.episode[row]].path[-1])]
        assert (rollout.labels[row] == STOP) == (local == STOP) == (to_goal[here] == 0)
        if local != STOP and rollout.labels[row] not in steps.candidates[row]:
            neighbour = steps.nodes[row, steps.candidates[row, local - 1]]
            assert to_goal[neighbour] + house.distances[here, neighbour] == pytest.approx(to_goal[here])


def test_words_are_hidden_as_in_bert(demo_root):
    words = small_agent(demo_root, cls=WPCLPretrainer, tasks=["mlm"]).masked_words
    ids = np.full(20_000, 1000)
    shown, picked = words.hide(ids, mask_id=-1)
    assert picked.mean() == pytest.approx(0.15, abs=0.01)
    assert (shown[picked] == -1).mean() == pytest.approx(0.8, abs=0.03)
    assert (shown[picked] == 1000).mean() == pytest.approx(0.1, abs=0.03)
    assert (shown[~picked] == 1000).all()
    assert all(words.hide(ids[:3], -1)[1].tolist() == [False, True, False] for _ in range(20))


def test_masked_regions_are_blank_to_the_model(demo_root):
    agent = small_agent(demo_root, "soon", WPCLPretrainer, tasks=["mrc"], mask_share=1.0, **CLASSES)
    agent.losses(small_data(demo_root, "soon").batch("train")[:4])["mrc"].backward()
    assert agent.masked_regions.view_head[0].weight.grad.any()
    assert not agent.contrast.weight.grad.any()
    assert not agent.view_encoder.object_projection[0].weight.grad.any()


@pytest.mark.parametrize("task", ["sap", "mlm", "mrc"])
def test_each_task_can_be_learned(demo_root, task):
    agent = small_agent(demo_root, "reverie", WPCLPretrainer, tasks=[task], alpha=0.0, **CLASSES)
    batch = small_data(demo_root, "reverie").batch("train")[:9:3]
    optimizer, losses = torch.optim.Adam(agent.parameters(), 0.01), []
    for _ in range(25):
        torch.manual_seed(0)
        losses.append(sum(agent.losses(batch).values()))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 2


def test_tasks_take_turns_and_the_checkpoint_starts_fine_tuning(demo_root, tmp_path, capsys):
    pretrainer = small_agent(demo_root, "soon", WPCLPretrainer, tasks=("mlm", "mrc", "sap"), **CLASSES)
    trainer = quiet_trainer(tmp_path, max_steps=3, limit_val_batches=0)
    trainer.fit(pretrainer, small_data(demo_root, "soon"))
    assert {f"train/{name}" for name in ("mlm", "mrc", "sap", "og", "pcon")} <= trainer.callback_metrics.keys()
    trainer.save_checkpoint(tmp_path / "pretrained.ckpt")
    agent = small_agent(demo_root, "soon", seed=1)
    agent.load_weights(tmp_path / "pretrained.ckpt")
    assert_same_weights(agent.state_dict(), {key: pretrainer.state_dict()[key] for key in agent.state_dict()})
    assert "Not used: masked_words, masked_regions" in capsys.readouterr().err


def test_masked_regions_need_class_logits(demo_root, tmp_path):
    with pytest.raises(InputError, match="1000 class logits"):
        quiet_trainer(tmp_path).fit(small_agent(demo_root, cls=WPCLPretrainer, tasks=["mrc"]), small_data(demo_root))
