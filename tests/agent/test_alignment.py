import torch

from tests.agent.small import CAPTION_STYLE, small_settings
from vlnkit import WPCLAgent


def test_a_view_starts_with_the_embedding_of_its_words(demo_root, tiny_bert):
    def gap(**settings):
        torch.manual_seed(0)
        agent = WPCLAgent(**small_settings(demo_root, text_model=str(tiny_bert), **CAPTION_STYLE, **settings))
        word, cross = torch.randn(16), agent.policy.map_branch.cross[0]
        view, read = agent.view_encoder.view_projection(word.repeat(3)), agent.text_encoder.projection(word)
        return (cross.query(view) - cross.key_value(read)[:16]).abs().max()

    assert gap(aligned_start=True) < 1e-5 < 0.1 < gap()
