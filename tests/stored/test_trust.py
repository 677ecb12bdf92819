"""Opening a stored model imports only what the user names or trusts."""

import json
import sys
from pathlib import Path

import pytest
import torch
import yaml

from tests.cli.running import refusal, vlnkit
from vlnkit import InputError, WPCLAgent
from vlnkit.training.trust import is_harmless

MODULE = """
from lightning import Callback
from vlnkit import R2RDataModule, WPCLAgent
class Agent(WPCLAgent): pass
class Data(R2RDataModule): pass
class Hook(Callback): pass
"""
HOOK = {"class_path": "theirs.Hook"}
KEEP = "vlnkit.training.callbacks.KeepCheckpoints"


@pytest.fixture
def altered(follower):
    """Give a function that writes ``theirs.ckpt`` with one entry changed, beside the module ``theirs``."""
    Path("theirs.py").write_text(MODULE)

    def write(place, value):
        entry = checkpoint = torch.load(follower, weights_only=True)
        *parents, last = place.split("/")
        for key in parents:
            entry = entry[key]
        entry[last] = value
        torch.save(checkpoint, "theirs.ckpt")

    yield write
    sys.modules.pop("theirs", None)


def printed_config(capsys, *options):
    capsys.readouterr()
    with pytest.raises(SystemExit, match="0"):
        vlnkit("fit", "--ckpt_path=theirs.ckpt", *options, "--print_config")
    return yaml.safe_load(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("place", "name"), [("vlnkit/class_path", "theirs.Agent"), ("vlnkit/options/data/class_path", "theirs.Data")]
)
def test_every_command_refuses_a_foreign_class_without_importing_it(altered, demo_root, capsys, place, name):
    altered(place, name)
    for command in (
        ["fit", "--ckpt_path=theirs.ckpt", "--print_config"],
        ["fit", "--init_from=theirs.ckpt"],
        ["validate", "--ckpt_path=theirs.ckpt"],
        ["predict", "--ckpt_path=theirs.ckpt", "--out=out.json"],
        ["follow", "theirs.ckpt", "Go.", "--start=a"],
        ["export", "theirs.ckpt", "--out=model", "--data.root", demo_root],
        ["augment", "--follower=theirs.ckpt", "--spoken", demo_root / "R2R/R2R_train.json", "--out=out.json"],
    ):
        message = refusal(capsys, *command)
        assert name in message and "--trust" in message, command
    WPCLAgent.load_from_checkpoint("theirs.ckpt")
    assert "theirs" not in sys.modules


@pytest.mark.parametrize("consent", [["--trust"], ["--model=theirs.Agent"], ["--config=mine.yaml"]])
def test_a_class_is_imported_once_it_is_named_or_trusted(altered, capsys, consent):
    altered("vlnkit/class_path", "theirs.Agent")
    Path("mine.yaml").write_text("model: theirs.Agent")
    assert printed_config(capsys, *consent)["model"]["class_path"] == "theirs.Agent"


def test_a_base_class_replaces_a_foreign_one_only_by_a_flag(altered, capsys):
    altered("vlnkit/class_path", "theirs.Agent")
    assert "--trust" in refusal(capsys, "validate", "--ckpt_path=theirs.ckpt", "--config=r2r-captions")
    assert printed_config(capsys, "--model=WPCLAgent")["model"]["class_path"] == "vlnkit.WPCLAgent"
    printed_config(capsys, "--model=WPCLAgent", "--data=R2RDataModule")
    assert "theirs" not in sys.modules


def test_a_folder_keeps_its_class_and_asks_for_the_same_trust(altered, capsys):
    altered("vlnkit/class_path", "theirs.Agent")
    vlnkit("export", "theirs.ckpt", "--out=model", "--trust")
    assert json.loads(Path("model/follower.json").read_text())["class_path"] == "theirs.Agent"
    subclass = sys.modules.pop("theirs").Agent
    with pytest.raises(InputError, match="trust=True"):
        WPCLAgent.from_pretrained("model")
    assert "--trust" in refusal(capsys, "validate", "--ckpt_path=model")
    assert type(subclass.from_pretrained("model")) is subclass
    assert "theirs" not in sys.modules
    assert type(WPCLAgent.from_pretrained("model", trust=True)).__name__ == "Agent"


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("vlnkit/options/trainer/callbacks", [HOOK]),
        ("vlnkit/options/trainer/logger", "theirs.Hook"),
        ("vlnkit/options/trainer/plugins", json.dumps(HOOK)),
        ("vlnkit/options/trainer/profiler", "theirs.Hook"),
        ("vlnkit/options/trainer/callbacks+", HOOK),
        ("vlnkit/options/data/init_args/view_features", HOOK),
        ("hyper_parameters/gamma", [HOOK]),
        ("vlnkit/class_path", "vlnkit.cli.trainer.Trainer"),
    ],
)
def test_a_class_among_the_recorded_options_is_refused(altered, capsys, place, value):
    altered(place, value)
    assert "--trust" in refusal(capsys, "fit", "--ckpt_path=theirs.ckpt", "--print_config")
    assert "theirs" not in sys.modules


def test_recorded_callbacks_can_be_replaced_or_trusted(altered, capsys):
    altered("vlnkit/options/trainer/callbacks", [HOOK])
    assert printed_config(capsys, "--trainer.callbacks", "[]")["trainer"]["callbacks"] == []
    assert "--trust" in refusal(capsys, "fit", "--ckpt_path=theirs.ckpt", "--trainer.callbacks+=Timer")
    assert "theirs" not in sys.modules
    assert printed_config(capsys, "--trust")["trainer"]["callbacks"] == [HOOK]


@pytest.mark.parametrize(
    ("place", "value"),
    [
        ("hyper_parameters/_instantiator", "theirs.Hook"),
        ("hyper_parameters/_class_path", "theirs.Agent"),
        ("vlnkit/options/config", "theirs.yaml"),
        ("vlnkit/class_path", "vlnkit.an.older.place.WPCLAgent"),
    ],
)
def test_other_entries_are_never_followed(altered, capsys, place, value):
    altered(place, value)
    Path("theirs.yaml").write_text("trainer: {callbacks: theirs.Hook}")
    assert printed_config(capsys)["model"]["class_path"] == "vlnkit.WPCLAgent"
    WPCLAgent.from_pretrained("theirs.ckpt")
    assert "theirs" not in sys.modules


def lightning(name, /, **arguments):
    return {"class_path": f"lightning.pytorch.{name}", "init_args": arguments}


@pytest.mark.parametrize(
    ("option", "value", "harmless"),
    [
        ("callbacks", [lightning("callbacks.EarlyStopping", monitor="val_unseen/spl", mode="max")], True),
        ("logger", lightning("loggers.TensorBoardLogger", save_dir="logs/board", version=None), True),
        ("strategy", "ddp", True),
        ("logger", lightning("loggers.CSVLogger", save_dir="/elsewhere"), False),
        ("logger", lightning("loggers.CSVLogger", save_dir=".", name="up/../../again"), False),
        ("logger", lightning("loggers.WandbLogger"), False),
        ("callbacks", lightning("callbacks.ModelCheckpoint", dirpath="runs"), False),
        ("callbacks", lightning("callbacks.LambdaCallback", setup="theirs.Hook"), False),
        ("callbacks", ["LambdaCallback"], False),
        ("callbacks", {"class_path": KEEP, "init_args": {"overwrite": False}}, True),
        ("callbacks", {"class_path": KEEP, "init_args": {"overwrite": True}}, False),
        ("model_registry", "somewhere", False),
    ],
)
def test_lightnings_classes_pass_only_if_they_can_neither_run_nor_overwrite_anything(option, value, harmless):
    assert is_harmless(option, value) == harmless


def test_a_text_model_that_brings_its_own_code_is_refused(tiny_bert):
    Path("model").mkdir()
    Path("model/theirs.py").write_text("raise SystemExit('imported')")
    auto_map = dict.fromkeys(("AutoConfig", "AutoModel"), "theirs.Agent")
    Path("model/config.json").write_text(json.dumps({"model_type": "unknown", "auto_map": auto_map}))
    with pytest.raises(InputError, match="code from its own repository"):
        WPCLAgent(text_model="model", tokenizer=tiny_bert)
