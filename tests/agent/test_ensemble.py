import json

import pytest
import torch

from tests.agent.small import CAPTION_STYLE, quiet_trainer, small_agent, small_data
from tests.cli.running import vlnkit
from vlnkit import InputError
from vlnkit.agent import Ensemble


@torch.no_grad()
def test_it_walks_by_the_mean_of_its_members_probabilities(demo_root):
    members = [small_agent(demo_root, "reverie", seed=1), small_agent(demo_root, "reverie", seed=2, **CAPTION_STYLE)]
    batch = small_data(demo_root, "reverie").batch("train")[::3]
    together = Ensemble(members).rollout(batch)
    moves = [[decision.viewpoint for decision in walk.decisions[1:]] for walk in together.explained_trajectories]
    assert max(map(len, moves)) > 1
    alone = [member.rollout(batch, moves=moves).scores for member in members]
    for name in ("logits", "object_logits"):
        mean = torch.stack([getattr(scores, name).softmax(dim=1).nan_to_num() for scores in alone]).mean(dim=0)
        torch.testing.assert_close(getattr(together.scores, name).exp(), mean, atol=1e-4, rtol=0)


def test_twins_score_as_one_of_them_and_keep_any_members_mark(demo_root, tmp_path):
    def scores(model):
        return quiet_trainer(tmp_path).validate(model, small_data(demo_root), verbose=False)

    one, twin = small_agent(demo_root, seed=1), small_agent(demo_root, seed=1)
    assert scores(Ensemble([one, twin])) == scores(one)
    batch = small_data(demo_root).batch("val_unseen")[:1]
    twin.pre_explored = {batch.items[0].scan}
    assert Ensemble([one, twin]).rollout(batch).trajectories[0].pre_explored


def test_members_must_agree_on_how_to_walk(demo_root):
    with pytest.raises(InputError, match="same step_limit"):
        Ensemble([small_agent(demo_root), small_agent(demo_root, step_limit=5)])


def test_the_command_line_predicts_with_all_checkpoints(demo_root, tmp_path):
    members, files = [small_agent(demo_root, seed=seed) for seed in (1, 2)], [tmp_path / "a.ckpt", tmp_path / "b.ckpt"]
    for member, file in zip(members, files, strict=True):
        member.save(file)
        member.hparams.step_limit = 4
    data = ["--data=R2RDataModule", f"--data.root={demo_root}", "--data.view_features=views.hdf5"]
    flags = ["--data.feature_size=16", "--model.step_limit=4", "--trainer.precision=32", "--trainer.accelerator=cpu"]
    vlnkit("predict", "--ckpt_path", files[0], "--ensemble", files[1], *data, *flags, "--out", tmp_path / "walks.json")
    records = json.loads((tmp_path / "walks.json").read_text())
    written = {record["instr_id"]: [pose[0] for pose in record["trajectory"]] for record in records}

    def walks(agent):
        rollout = agent.rollout(small_data(demo_root).batch("test"))
        return {each.instr_id: each.viewpoints for each in rollout.trajectories}

    assert written == walks(Ensemble(members))
    assert written not in [walks(member) for member in members]
