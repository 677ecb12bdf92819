import io

import numpy as np
import pytest
import torch
from lightning.pytorch.loggers import TensorBoardLogger
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html

from tests.agent.small import assert_same_weights, quiet_trainer, small_agent, small_data
from vlnkit import InstructionGAN
from vlnkit.errors import InputError
from vlnkit.speaker.module import Description
from vlnkit.training.pictures import LogPictures
from vlnkit.viz import plot_episode


def fit(module, data, folder, *callbacks):
    schedule = {"max_steps": 2, "val_check_interval": 1, "limit_val_batches": 1, "num_sanity_val_steps": 1}
    board = TensorBoardLogger(folder)
    quiet_trainer(folder, logger=board, callbacks=[*callbacks], enable_checkpointing=False, **schedule).fit(
        module, data
    )
    return EventAccumulator(board.log_dir).Reload()


def test_a_followers_walks_are_drawn_at_each_validation_and_training_is_unchanged(demo_root, tmp_path):
    agent, unwatched = small_agent(demo_root), small_agent(demo_root)
    data, same_data = (small_data(demo_root, val_splits=["val_unseen"]) for _ in range(2))
    events = fit(agent, data, tmp_path, LogPictures(episodes=2))
    fit(unwatched, same_data, tmp_path)
    assert_same_weights(agent.state_dict(), unwatched.state_dict())

    batch = data.batch("val_unseen")[::6]
    tags = [f"val_unseen/walks/{episode.instr_id}" for episode in batch.episodes]
    assert events.Tags()["images"] == tags and len(tags) == 2
    assert [image.step for image in events.Images(tags[1])] == [1, 2]
    with torch.no_grad():
        walk = agent.eval().rollout(batch).trajectories[1]
    expected = plot_episode(batch.episodes[1], batch.houses[1], walk)._repr_png_()
    pngs = (events.Images(tags[1])[-1].encoded_image_string, expected)
    np.testing.assert_array_equal(*(Image.open(io.BytesIO(png)).convert("RGB") for png in pngs))


class Prankster(InstructionGAN):
    """Puts markup around its sentences, which are in hex because a random model also writes control characters."""

    def predict_step(self, batch, batch_idx):
        return [Description(name, [f"<b>*{text.encode().hex()}*</b>"]) for name, (text,) in super().predict_step(batch)]


def test_a_speakers_sentences_are_logged_as_plain_text_beside_the_references(demo_root, tiny_llama, tmp_path):
    sizes = {"feature_size": 16, "lora_rank": 2, "max_tokens": 4, "quantization": None, "base_dtype": "float32"}
    speaker = Prankster(tiny_llama, tiny_llama, generator_steps=2, discriminator_steps=0, adversarial_steps=0, **sizes)
    data = small_data(demo_root, "reverie", val_splits=["val_unseen"])
    events = fit(speaker, data, tmp_path, LogPictures(episodes=1))
    item = data.items("val_unseen")[0]
    logged = events.Tensors(f"val_unseen/instructions/{item.id}/text_summary")
    assert [event.step for event in logged] == [1, 2]
    shown = markdown_to_safe_html(logged[-1].tensor_proto.string_val[0])
    (sentence,) = speaker.eval().speak([item], data.scenes)[0].references
    assert f"&lt;b&gt;*{sentence.encode().hex()}*&lt;/b&gt;" in shown and item.references[0] in shown


def test_a_run_without_tensorboard_is_refused_before_it_trains(demo_root, tmp_path):
    with pytest.raises(InputError, match="needs a TensorBoardLogger"):
        quiet_trainer(tmp_path, callbacks=[LogPictures()], max_steps=1).fit(
            small_agent(demo_root), small_data(demo_root)
        )
