"""What an earlier release stored still opens, gives what it gave then, and resumes. See ``write_release.py``."""

import json
import tarfile
from pathlib import Path

import pytest
import torch

from tests.agent.small import quiet_trainer
from tests.cli.running import vlnkit
from tests.stored.write_release import RUNS, data_of, numbers
from vlnkit import InputError, InstructionGAN, WPCLAgent

CLASSES = {"follower": WPCLAgent, "frozen": WPCLAgent, "speaker": InstructionGAN, "scratch": InstructionGAN}


@pytest.fixture(autouse=True)
def expected(tmp_path, monkeypatch):
    """Work among the files of c7f09c1, and give the outputs that it recorded."""
    with tarfile.open(Path(__file__).with_name("c7f09c1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return read("expected.json")


def read(path):
    return json.loads(Path(path).read_text())


def assert_same_numbers(module, name, expected):
    # Captions are embedded in the machine's fastest type, so their features differ a little between machines.
    tolerance = 1e-2 if name == "frozen" else 1e-4
    assert numbers(module, data_of(name)) == pytest.approx(expected[name]["numbers"], rel=tolerance)


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_gives_the_same_numbers_in_python(name, expected):
    assert_same_numbers(CLASSES[name].load_from_checkpoint(f"{name}.ckpt"), name, expected)


@pytest.mark.parametrize("name", ["speaker", "scratch", "whole"])
def test_a_speakers_folder_gives_the_same_numbers(name, expected):
    assert_same_numbers(InstructionGAN.from_pretrained(f"{name}-folder"), name, expected)


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_predicts_the_same_on_the_command_line(name):
    vlnkit("predict", f"--ckpt_path={name}.ckpt", "--split=val_unseen", "--out=now.json", "--trainer.accelerator=cpu")
    for now, then in zip(read("now.json"), read(f"{name}.json"), strict=True):
        assert {key: now[key] for key in then} == then


@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumes_to_the_weights_that_it_would_have_reached(name, expected):
    vlnkit("fit", f"--ckpt_path={name}.ckpt", "--trainer.accelerator=cpu")
    final = torch.load("last.ckpt", weights_only=True)
    norms = {key: final["state_dict"][key].norm().item() for key in expected[name]["final_norms"]}
    assert final["global_step"] == 4
    assert norms == pytest.approx(expected[name]["final_norms"], abs=1e-2 if name == "frozen" else 1e-3)


@pytest.mark.parametrize("name", ["follower", "speaker"])
def test_a_run_resumes_from_python(name, expected):
    module, data = CLASSES[name].load_from_checkpoint(f"{name}.ckpt"), data_of(name)
    data.batch_size = 2
    quiet_trainer(".", max_steps=4, max_epochs=-1, limit_val_batches=0).fit(module, data, ckpt_path=f"{name}.ckpt")
    norms = {key: module.state_dict()[key].norm().item() for key in expected[name]["final_norms"]}
    assert norms == pytest.approx(expected[name]["final_norms"], abs=1e-3)


@pytest.mark.parametrize("name", RUNS)
def test_a_checkpoint_exports_to_a_folder_with_the_same_numbers(name, expected):
    vlnkit("export", f"{name}.ckpt", "--out=model")
    assert_same_numbers(CLASSES[name].from_pretrained("model"), name, expected)


def test_version_1_keeps_cutting_instructions_where_its_positions_ended():
    assert torch.load("follower.ckpt", weights_only=True)["hyper_parameters"]["max_tokens"] == 200
    assert WPCLAgent.load_from_checkpoint("follower.ckpt").hparams.max_tokens == 64


def test_without_fingerprints_features_are_known_by_what_made_them():
    agent, scenes = WPCLAgent.load_from_checkpoint("follower.ckpt"), data_of("follower").scenes
    scenes.object_store.source = {"file": "elsewhere/renamed.hdf5"}
    with pytest.warns(UserWarning, match=r"renamed\.hdf5"):
        agent.check_scenes(scenes)
    scenes.view_store.source = {"backbone": "another"}
    with pytest.raises(InputError, match=r"drawn.*another"):
        agent.check_scenes(scenes)
