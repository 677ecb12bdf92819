"""A frozen text model's states, which are kept between runs."""

import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModel

from tests.agent.small import assert_same_weights, quiet_trainer, small_agent, small_data
from vlnkit.agent.network import frozen_states
from vlnkit.agent.network.frozen_states import FrozenStates
from vlnkit.utils import cache
from vlnkit.world import Instruction

ONE, TWO, THREE, FOUR = (Instruction("a" * length) for length in range(1, 5))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("VLNKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "CLOCK_TICK", 0)
    return tmp_path / "cache" / "text_states"


class Reader(list):
    def __call__(self, instructions):
        self.append([len(each.text) for each in instructions])
        return [np.full((length, 2), length, np.float16) for length in self[-1]]

    def check(self, states, *instructions):
        np.testing.assert_equal(states.get(instructions, self), Reader()(instructions))


def test_runs_share_the_states_of_one_model_and_read_a_little_ahead(monkeypatch):
    monkeypatch.setattr(frozen_states, "LEAST_READ", 2)
    read, first, second = Reader(), FrozenStates("model"), FrozenStates("model")
    read.check(second, FOUR)
    first.fill([ONE], [TWO, THREE], read)
    read.check(second, TWO, ONE, THREE, TWO)
    read.check(first, THREE, FOUR)
    read.check(FrozenStates("another"), ONE)
    assert read == [[4], [1, 2], [3], [1]]


@pytest.mark.parametrize("kept", [0, 20, -1, None])
def test_a_damaged_or_deleted_file_is_read_again(folder, kept):
    read, running = Reader(), FrozenStates("model")
    read.check(running, ONE, TWO)
    [file] = folder.iterdir()
    file.unlink() if kept is None else file.write_bytes(file.read_bytes()[:kept])
    read.check(running, TWO)
    for _ in range(2):
        read.check(FrozenStates("model"), ONE, TWO)
    assert read == [[1, 2], [2], [1, 2]]


def test_only_earlier_runs_files_make_room(folder, monkeypatch):
    monkeypatch.setattr(frozen_states, "MOST_FILES", 2)
    read, states = Reader(), FrozenStates("model")
    read.check(FrozenStates("another"), ONE)
    for each in (TWO, THREE, FOUR, FOUR):
        read.check(states, each)
    read.check(FrozenStates("model"), TWO, THREE, FOUR)
    assert read == [[1], [2], [3], [4], [4]] and len([*folder.iterdir()]) == 2


def test_a_cache_that_cannot_be_written_is_done_without(folder):
    folder.parent.touch()
    Reader().check(FrozenStates("model"), ONE, TWO)


def test_a_warm_run_loads_no_model_and_trains_to_the_same_weights(demo_root, tiny_bert, tmp_path, folder):
    def fit():
        agent = small_agent(demo_root, text_model=tiny_bert)
        quiet_trainer(tmp_path, max_steps=2, limit_val_batches=1, precision="bf16-mixed").fit(agent, data)
        agent.save(tmp_path / "agent.ckpt")
        return (
            agent.state_dict(),
            "model" in vars(agent.text_encoder),
            "tokenizer" in vars(agent.text_encoder.vocabulary),
        )

    data = small_data(demo_root)
    small_agent(demo_root, text_model=tiny_bert)
    cold, warm = fit(), fit()
    assert cold[1:] == (True, True) and warm[1:] == (False, False)
    assert_same_weights(cold[0], warm[0])


@torch.no_grad()
def test_states_follow_the_models_files_and_not_their_neighbours(demo_root, tiny_bert, tmp_path, folder):
    def states(instructions):
        with torch.autocast("cpu", torch.bfloat16):
            encoder = small_agent(demo_root, text_model=own).text_encoder
            return encoder._frozen_states().get(instructions, encoder._read_frozen)

    own = shutil.copytree(tiny_bert, tmp_path / "own")
    texts = [episode.instruction for episode in small_data(demo_root).batch("train").episodes]
    together = states(texts)
    shutil.rmtree(folder)
    np.testing.assert_equal(states(texts[::-5]), together[::-5])
    model = AutoModel.from_pretrained(own)
    model.encoder.layer[-1].output.LayerNorm.weight.mul_(2)  # which keeps every sign, and so the weights' digest
    model.save_pretrained(own)
    np.testing.assert_allclose(states(texts[:1])[0], 2 * together[0], atol=0.05)
