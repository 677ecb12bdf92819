import pytest
import torch

from tests.agent.small import CAPTION_STYLE, quiet_trainer, small_agent, small_data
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
