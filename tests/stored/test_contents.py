"""A model runs only on what it was trained with. Moving that is harmless, and changing it is an error."""

import json
import shutil
from pathlib import Path

import h5py
import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM

from tests.agent.small import assert_same_weights, small_agent, small_data
from tests.cli.running import refusal, vlnkit
from vlnkit import InputError, InstructionGAN, WPCLAgent

QUICK = ["--trainer.limit_val_batches=1", "--data.eval_batch_size=2", "--trainer.accelerator=cpu"]


def with_swapped_tokens(folder):
    file = Path(shutil.copytree(folder, "swapped"), "tokenizer.json")
    tokenizer = json.loads(file.read_text())
    vocabulary = tokenizer["model"]["vocab"]
    one, other = list(vocabulary)[-2:]
    vocabulary[one], vocabulary[other] = vocabulary[other], vocabulary[one]
    file.write_text(json.dumps(tokenizer))
    return file.parent


def retrained(folder, loader):
    model = loader.from_pretrained(folder)
    for weight in model.parameters():
        weight.data += 0.01 * torch.randn_like(weight)
    model.save_pretrained(shutil.copytree(folder, "retrained"))
    return "retrained"


def test_features_and_lists_are_known_by_their_contents(speaker, own_root, capsys):
    (own_root / "views.hdf5").rename(own_root / "renamed.hdf5")
    validate = ["validate", "--ckpt_path", speaker, "--data.root", own_root, "--data.view_features=renamed.hdf5"]
    vlnkit(*validate, *QUICK)
    assert "other object lists" in refusal(capsys, *validate, "--data.object_lists=captions:detections")
    with h5py.File(own_root / "renamed.hdf5", "r+") as file:
        file[next(iter(file))][0, 0] += 1
    assert "other view features: they differ in house000" in refusal(capsys, *validate)


def test_rewritten_captions_are_refused(follower, own_root, capsys):
    file = own_root / "captions/house003.json"
    captions = json.loads(file.read_text())
    next(iter(captions.values()))["0"]["global_cap"] = "a kitchen next to a kitchen"
    file.write_text(json.dumps(captions))
    assert "differ in house003" in refusal(capsys, "validate", "--ckpt_path", follower, "--data.root", own_root)


def test_a_followers_tokenizer_and_text_model_are_known_by_their_contents(follower, tiny_bert, capsys):
    moved = Path(shutil.copytree(tiny_bert, "moved"))
    assert WPCLAgent.load_from_checkpoint(follower, text_model=moved).hparams.text_model == str(moved.resolve())
    for setting, other in (
        ("tokenizer", with_swapped_tokens(tiny_bert)),
        ("text_model", retrained(tiny_bert, AutoModel)),
    ):
        message = refusal(capsys, "validate", "--ckpt_path", follower, f"--model.{setting}", other)
        assert f"The {setting} is not the one" in message


def test_a_speakers_tokenizer_and_base_are_known_by_their_contents(speaker, tiny_llama):
    InstructionGAN.load_from_checkpoint(speaker, generator=shutil.copytree(tiny_llama, "moved"), base_dtype="bfloat16")
    other = retrained(tiny_llama, AutoModelForCausalLM)
    for base, message in (
        (with_swapped_tokens(tiny_llama), "generator's tokenizer is not"),
        (other, "generator is not"),
    ):
        with pytest.raises(InputError, match=message):
            InstructionGAN.load_from_checkpoint(speaker, generator=base)


@pytest.mark.parametrize(
    ("kind", "command", "change"),
    [
        ("follower", "validate --ckpt_path", "num_heads=4"),
        ("follower", "fit --ckpt_path", "norm_first=false"),
        ("follower", "fit --init_from", "num_heads=1"),
        ("speaker", "validate --ckpt_path", "turns=true"),
        ("speaker", "validate --ckpt_path", "most_objects=1"),
    ],
)
def test_a_setting_that_changes_what_the_weights_mean_is_refused(request, capsys, kind, command, change):
    checkpoint = shutil.copy(request.getfixturevalue(kind), ".")
    message = refusal(capsys, *command.split(), checkpoint, f"--model.{change}", "--trainer.accelerator=cpu")
    assert f"trained with {change.partition('=')[0]}=" in message


def test_a_text_model_is_stored_once_it_differs_from_the_published_one(demo_root, tiny_bert):
    frozen = small_agent(demo_root, text_model=tiny_bert)
    frozen.save("frozen.ckpt")
    assert not [key for key in frozen.state_dict() if key.startswith("text_encoder.model.")]
    tuned = small_agent(demo_root, text_model=tiny_bert, freeze_text_model=False)
    tuned.load_weights("frozen.ckpt")
    tuned.save("tuned.ckpt")
    frozen.load_weights("tuned.ckpt")
    frozen.save_pretrained("model")
    loaded, batch = WPCLAgent.from_pretrained("model"), small_data(demo_root).batch("val_unseen")[:2]
    assert loaded.text_encoder.frozen
    assert_same_weights(loaded.state_dict(), tuned.state_dict())
    torch.testing.assert_close(loaded.encode_text(batch)[0], tuned.encode_text(batch)[0], rtol=0, atol=0.01)


def test_a_tokenizer_that_has_moved_is_asked_for_by_its_option(own_root, capsys):
    small_agent(own_root).save("agent.ckpt")
    (own_root / "tokenizer").rename("moved")
    message = refusal(capsys, "export", "agent.ckpt", "--out=model")
    assert "--model.tokenizer FOLDER" in message and "licence" not in message
    vlnkit("export", "agent.ckpt", "--out=model", "--model.tokenizer", "moved")
    shutil.rmtree("moved")
    assert WPCLAgent.from_pretrained("model").hparams.tokenizer == str(Path("model").absolute())
