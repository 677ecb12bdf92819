import shutil

import numpy as np
import pytest
import torch
from transformers import BertConfig, BertModel

from tests.agent.small import SIZES, small_agent
from vlnkit import InputError, WPCLAgent
from vlnkit.agent.text import BERT, BERT_DIGEST, Vocabulary, token_positions
from vlnkit.utils.hugging_face import tokenizer_digest
from vlnkit.world import Instruction

TURN_LEFT = (101, 2735, 2187, 102)


def test_the_text_outranks_stored_ids():
    vocabulary = Vocabulary(BERT)
    assert vocabulary.encode(Instruction(token_ids=TURN_LEFT)) == TURN_LEFT
    assert "tokenizer" not in vars(vocabulary)
    assert vocabulary.encode(Instruction("Turn left", token_ids=(101, 7, 102))) == TURN_LEFT
    assert tokenizer_digest(vocabulary.tokenizer) == BERT_DIGEST
    with pytest.raises(InputError, match="vocab_size is 300"):
        WPCLAgent(**SIZES).text_encoder([Instruction(token_ids=TURN_LEFT)])


def test_stored_ids_are_translated_into_another_vocabulary(demo_root):
    vocabulary = Vocabulary(str(demo_root / "tokenizer"))
    assert vocabulary.encode(Instruction(token_ids=TURN_LEFT)) == vocabulary.encode(Instruction("turn left"))


def test_windows_are_even_and_each_has_the_special_tokens(demo_root):
    vocabulary = Vocabulary(str(demo_root / "tokenizer"))  # [CLS] is 2 and [SEP] 3
    assert vocabulary.windows((2, 10, 11, 12, 3), 5) == [(2, 10, 11, 12, 3)]
    assert vocabulary.windows((2, 10, 11, 12, 13, 3), 5) == [(2, 10, 11, 3), (2, 12, 13, 3)]
    assert vocabulary.windows((2, 10, 11, 12, 13, 14), 5) == [(2, 10, 11, 12, 3), (2, 13, 14, 3)]


def test_only_a_row_that_outruns_the_positions_shares_them():
    mask = np.arange(8) < np.array([[3], [8]])
    assert token_positions(mask, 4).tolist() == [0, 1, 2, 0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("encoder", ["own", "frozen", "trained"])
@torch.no_grad()
def test_the_last_word_of_a_long_instruction_is_read(demo_root, tiny_bert, tmp_path, encoder):
    config = BertConfig.from_pretrained(tiny_bert, max_position_embeddings=32)
    BertModel(config).save_pretrained(shutil.copytree(tiny_bert, tmp_path / "short"))
    model = {} if encoder == "own" else {"text_model": tmp_path / "short", "freeze_text_model": encoder == "frozen"}
    agent = small_agent(demo_root, **model)
    texts = ["go", *(f"{'walk ' * 299}{last}" for last in ("left", "right"))]
    states, mask = agent.text_encoder([Instruction(text) for text in texts])
    assert mask.sum(axis=1).tolist() == ([3, 302, 302] if encoder == "own" else [3, 320, 320])  # ten windows of 30
    assert not torch.allclose(states[1, 0], states[2, 0], rtol=0, atol=1e-6)
    torch.testing.assert_close(states[0, :3], agent.text_encoder([Instruction("go")])[0][0])
    with pytest.raises(InputError, match="limit is 10,000"):
        agent.text_encoder([Instruction("walk " * 10_000)])


def test_a_cut_that_was_asked_for_is_announced(demo_root):
    with pytest.warns(UserWarning, match="max_tokens=4"):
        assert small_agent(demo_root, max_tokens=4).text_encoder([Instruction("walk " * 9)])[1].sum() == 4
