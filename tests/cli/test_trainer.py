"""The Lightning commands, and every follower recipe shrunk, through the real command line."""

import gzip
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from lightning import Callback, Trainer

from tests.agent.small import assert_same_weights, small_agent, small_settings
from tests.cli.running import refusal, vlnkit
from vlnkit import InputError
from vlnkit.cli.option_order import layered_arguments
from vlnkit.files import DataRoot, FeatureStore, ObjectStore
from vlnkit.files.features.objects import Objects
from vlnkit.recipes import load_recipe, recipe_names

FOLLOWER_RECIPES = [name for name in recipe_names() if "WPCL" in load_recipe(name)["model"]["class_path"]]
OBJECTS = {
    "reverie": {"object_features": "objects.hdf5", "object_feature_size": 16},
    "soon": {"object_features": "soon_objects.hdf5", "object_feature_size": 24},
}


def shrunk(recipe, root, folder, **sections):
    """Write a recipe that changes only a shipped one's sizes and file names."""
    task, shipped = recipe.split("-")[0], load_recipe(recipe)
    model = small_settings(root, task)
    data = {"root": str(root), "view_features": "views.hdf5", "feature_size": 16, "batch_size": 2}
    data |= OBJECTS.get(task, {})
    if shipped["data"].get("init_args", {}).get("object_lists"):
        data["object_lists"] = "object_lists.json"
    trainer = {"max_steps": 3, "accumulate_grad_batches": 1, "accelerator": "cpu", "precision": 32}
    trainer |= {"enable_progress_bar": False, "log_every_n_steps": 1}
    options = {"extends": recipe, "init_from": None, "model": model, "data": data, "trainer": trainer}
    for name, section in sections.items():
        options[name] = options[name] | section if isinstance(section, dict) else section
    path = folder / f"{recipe}.yaml"
    path.write_text(yaml.safe_dump(options))
    return path


def weights(path):
    return torch.load(path, weights_only=True)["state_dict"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def run(demo_root, tmp_path_factory):
    """The folder of a short R2R run."""
    folder = tmp_path_factory.mktemp("run")
    config = shrunk("r2r-wpcl", demo_root, folder, model={"learning_rate": 0.03})
    vlnkit("fit", "--config", config, "--trainer.default_root_dir", folder)
    return folder


def test_there_are_recipes_for_each_task_method_and_stage():
    names = {f"{task}-{method}" for task in ("r2r", "reverie", "soon") for method in ("wpcl", "wpcl-vit", "duet")}
    captions = {"r2r-captions", "r2r-captions-loop", "reverie-captions"}
    captions |= {f"{task}-captions" for task in ("r4r", "rxr", "cvdn", "multitask")}
    assert set(FOLLOWER_RECIPES) == names | {f"{name}-pretrain" for name in names} | captions


@pytest.mark.parametrize("recipe", [name for name in FOLLOWER_RECIPES if f"{name}-pretrain" in FOLLOWER_RECIPES])
def test_a_paper_recipe_pretrains_and_then_fine_tunes(demo_root, tiny_bert, tmp_path, capsys, recipe):
    task = recipe.split("-")[0]
    bert = json.loads((tiny_bert / "config.json").read_text())
    sizes = {"vocab_size": bert["vocab_size"], "feed_forward_size": 32, "text_positions": 512}
    classes = {"view_classes": 4, "object_classes": 4} if "duet" in recipe else {}
    sections = {"model": sizes | classes, "init_from": str(tiny_bert)}
    sections["data"] = {"extra_annotations": [str(DataRoot(demo_root, task).split_file("train"))]}
    vlnkit("fit", "--config", shrunk(f"{recipe}-pretrain", demo_root, tmp_path, **sections))
    start = load_recipe(recipe)["init_from"]
    vlnkit("fit", "--config", shrunk(recipe, demo_root, tmp_path, model=sizes, init_from=start))

    assert f"from runs/{recipe}-pretrain/best.ckpt, a vlnkit follower" in capsys.readouterr().err
    terms = {"sap"} | ({"og"} if task != "r2r" else set()) | ({"pcon"} if "wpcl" in recipe else set())
    for name, own in ((f"{recipe}-pretrain", {"mlm", "mrc"} if "duet" in recipe else set()), (recipe, {"pid"})):
        header = Path("runs", name, "logs/version_0/metrics.csv").read_text().splitlines()[0].split(",")
        assert {column[6:] for column in header if column.startswith("train/")} == terms | own | {"loss"}
        assert ("val_unseen_house/spl" if task == "soon" else "val_unseen/spl") in header
    trained, pretrained = weights(f"runs/{recipe}/last.ckpt"), weights(start)
    assert ("contrast.weight" in trained) == ("wpcl" in recipe)
    assert 0 < max((trained[key] - pretrained[key]).abs().max() for key in trained) < 1e-3


@pytest.mark.parametrize("task", ["r2r", "reverie"])
def test_a_caption_recipe_makes_its_inputs_and_its_predictions_rescore(demo_root, tiny_bert, capsys, task):
    flags = ["--model.text_model", tiny_bert, "--data.caption_encoder", tiny_bert, "--model.feature_size", 16]
    flags += ["--model.object_feature_size", 24] if task == "reverie" else []
    flags += [
        "--trainer.max_steps",
        2,
        "--data.batch_size",
        2,
        "--trainer.precision",
        32,
        "--trainer.accelerator",
        "cpu",
    ]
    vlnkit("fit", "--data.root", demo_root, *flags, "--config", f"{task}-captions")
    header, *_, last = Path(f"runs/{task}-captions/logs/version_0/metrics.csv").read_text().splitlines()
    logged = {key: float(value) for key, value in zip(header.split(","), last.split(","), strict=True) if value}

    vlnkit("predict", "--ckpt_path", f"runs/{task}-captions/best.ckpt", "--split", "val_unseen", "--out", "walks.json")
    capsys.readouterr()
    vlnkit("score", "walks.json", "--root", demo_root, "--task", task, "--split", "val_unseen", "--json")
    scores = {f"val_unseen/{name}": value for name, value in json.loads(capsys.readouterr().out).items()}
    assert scores == pytest.approx({name: logged[name] for name in scores}, rel=1e-6)


def test_the_multitask_recipe_resumes_exactly_and_predicts_each_task(demo_root, tiny_bert):
    flags = ["--model.text_model", tiny_bert, "--data.caption_encoder", tiny_bert, "--model.feature_size", 16]
    flags += ["--model.object_feature_size", 24, "--data.val_splits", "[val_unseen]"]
    flags += ["--data.batch_size", 2, "--trainer.precision", 32, "--trainer.accelerator", "cpu"]
    fit = ["fit", "--config", "multitask-captions", "--data.root", demo_root, *flags, "--trainer.max_steps", 2]
    vlnkit(*fit, "--trainer.default_root_dir", "unbroken")
    with pytest.raises(SystemExit, match="143"):
        vlnkit(*fit, "--trainer.default_root_dir", "broken", "--trainer.callbacks", f"{__name__}.Terminate")
    vlnkit("fit", "--ckpt_path", "broken/last.ckpt", "--trainer.callbacks", "[]")
    assert_same_weights(weights("broken/last.ckpt"), weights("unbroken/last.ckpt"))

    vlnkit("predict", "--ckpt_path", "broken/best.ckpt", "--split", "val_unseen", "--out", "walks.json")
    walks = {task: json.loads(Path(f"walks.{task}.json").read_text()) for task in ("r2r", "reverie", "r4r")}
    assert [task for task, entries in walks.items() if "predObjId" in entries[0]] == ["reverie"]


def test_the_checkpoint_alone_resumes_and_the_seed_decides_the_result(demo_root, run, tmp_path):
    config = shrunk("r2r-wpcl", demo_root, tmp_path, model={"learning_rate": 0.03})
    stop = {"class_path": "tests.agent.test_training.Kill", "init_args": {"step": 2}}
    keep = {"class_path": "vlnkit.training.callbacks.KeepCheckpoints", "init_args": {"every_n_steps": 1}}
    with pytest.raises(RuntimeError, match="killed"):
        vlnkit("fit", "--config", config, "--trainer.callbacks", json.dumps([keep, stop]))
    config.rename("moved.yaml")
    Path("runs/r2r-wpcl").rename("elsewhere")
    vlnkit("fit", "--ckpt_path", "elsewhere/last.ckpt", "--trainer.callbacks", "[]")
    assert_same_weights(weights("elsewhere/last.ckpt"), weights(run / "last.ckpt"))

    vlnkit("fit", "--config", "moved.yaml", "--seed_everything", 1)
    assert not weights("runs/moved/last.ckpt")["contrast.weight"].equal(weights(run / "last.ckpt")["contrast.weight"])


def test_a_kill_during_a_save_leaves_the_previous_checkpoint_whole(run, tmp_path, monkeypatch):
    shutil.copy(run / "last.ckpt", tmp_path)

    def dying_save(checkpoint, file):
        file.write(b"half a checkpoint")
        raise RuntimeError("killed")

    monkeypatch.setattr(torch, "save", dying_save)
    with pytest.raises(RuntimeError, match="killed"):
        vlnkit("fit", "--ckpt_path", "last.ckpt", "--trainer.max_steps", 4)
    assert Path("last.ckpt").read_bytes() == (run / "last.ckpt").read_bytes()


class Terminate(Callback):
    def on_predict_batch_start(self, *args):
        signal.raise_signal(signal.SIGTERM)

    on_train_batch_start = on_predict_batch_start


def test_a_terminated_prediction_stops_and_writes_nothing(run):
    stop = ["--trainer.callbacks", f"{__name__}.Terminate"]
    with pytest.raises(SystemExit, match="143"):
        vlnkit("predict", "--ckpt_path", run / "best.ckpt", "--out", "walks.json", *stop)
    assert not Path("walks.json").exists()


def test_a_new_run_keeps_the_checkpoints_that_it_finds(run, tmp_path):
    shutil.copy(run / "best.ckpt", tmp_path)
    vlnkit("fit", "--config", run / "r2r-wpcl.yaml", "--trainer.default_root_dir", ".", "--trainer.max_steps", 1)
    assert Path("previous-1/best.ckpt").read_bytes() == (run / "best.ckpt").read_bytes()


def test_options_apply_as_checkpoint_then_recipe_then_flags(run, capsys):
    Path("mine.yaml").write_text("model: {gamma: 0.3, alpha: 0.1}")
    vlnkit_arguments = ["--model.alpha", 0.7, "--config", "mine.yaml", "--ckpt_path", run / "last.ckpt"]
    with pytest.raises(SystemExit):
        vlnkit("fit", *vlnkit_arguments, "--print_config")
    model = yaml.safe_load(capsys.readouterr().out)["model"]["init_args"]
    assert (model["learning_rate"], model["gamma"], model["alpha"]) == (0.03, 0.3, 0.7)


def test_numbers_keep_their_meaning_however_they_are_written(demo_root, capsys, monkeypatch):
    monkeypatch.setitem(Trainer.__init__.__annotations__, "limit_val_batches", float | int | None)
    recipe = "extends: r2r-captions\nmodel: {learning_rate: 3e-4, alpha: '0.25'}\ndata: {root: my données 🏠}"
    Path("mine.yaml").write_text(recipe, encoding="utf-8-sig", newline="\r\n")
    limits = ["--trainer.limit_val_batches", 1, "--trainer.limit_test_batches", 1.0]
    with pytest.raises(SystemExit):
        vlnkit("fit", "--config", "mine.yaml", *limits, "--print_config")
    options = yaml.safe_load(capsys.readouterr().out)
    assert [repr(options["trainer"][f"limit_{stage}_batches"]) for stage in ("val", "test")] == ["1", "1.0"]
    assert options["model"]["init_args"].items() >= {"learning_rate": 0.0003, "alpha": 0.25}.items()
    assert options["data"]["init_args"]["root"] == "my données 🏠"


def test_predictions_are_in_the_leaderboards_form_and_hold_probabilities_only_if_asked(demo_root, run):
    vlnkit("predict", "--ckpt_path", run / "best.ckpt", "--out", "plain.json")
    vlnkit("predict", "--ckpt_path", run / "best.ckpt", "--out", "explained.json", "--probabilities", "true")
    plain, explained = (json.loads(Path(name).read_text()) for name in ("plain.json", "explained.json"))
    items = json.loads((demo_root / "R2R/R2R_test.json").read_text())
    assert [entry["instr_id"] for entry in plain] == [f"{item['path_id']}_{n}" for item in items for n in range(3)]
    assert {tuple(map(type, pose)) for entry in plain for pose in entry["trajectory"]} == {(str, float, float)}
    for decision in (decision for entry in explained for decision in entry.pop("decisions")):
        assert decision["stop"] + sum(decision["moves"].values()) == pytest.approx(1, abs=0.01)
    assert explained == plain


def test_init_from_brings_its_sizes_and_a_subclass_comes_from_the_working_folder(demo_root, run):
    Path("mine.py").write_text("from vlnkit import WPCLAgent\nclass Mine(WPCLAgent): pass")
    data = ["--data.root", demo_root, "--data.view_features", "views.hdf5", "--data.feature_size", 16]
    short = ["--trainer.max_steps", 1, "--data.batch_size", 1, "--trainer.accelerator", "cpu"]
    flags = ["--init_from", run / "best.ckpt", "--model", "mine.Mine", "--data.object_lists", "object_lists.json"]
    vlnkit("fit", "--config", "r2r-wpcl-vit", *data, *short, *flags)
    checkpoint = torch.load("runs/r2r-wpcl-vit/last.ckpt", weights_only=True)
    settings = checkpoint["hyper_parameters"]
    assert (settings["hidden_size"], settings["learning_rate"], checkpoint["global_step"]) == (16, 1e-5, 1)
    assert checkpoint["vlnkit"]["class_path"] == "mine.Mine"

    def class_for(*arguments):
        return json.loads(layered_arguments("validate", [*arguments])[-1].partition("=")[2])["model"]["class_path"]

    assert class_for("--config", "r2r-wpcl-vit", "--ckpt_path", "runs/r2r-wpcl-vit/last.ckpt", "--trust") == "mine.Mine"
    checkpoint["vlnkit"]["class_path"] = "__main__.FromANotebook"
    torch.save(checkpoint, "notebook.ckpt")
    assert class_for("--ckpt_path", "notebook.ckpt", "--model", "WPCLAgent") == "vlnkit.WPCLAgent"
    with pytest.raises(InputError, match="--model"):
        class_for("--ckpt_path", "notebook.ckpt")


def test_mistakes_get_a_message_and_no_traceback(demo_root, run, capsys):
    best, config = run / "best.ckpt", run / "r2r-wpcl.yaml"
    Path("loop.yaml").write_text("extends: loop.yaml")
    Path("typo.yaml").write_text("trainer: {max_step: 1}")
    Path("broken.yaml").write_text("model: [")
    for arguments, message in [
        (["validate", "--config", config], "no weights"),
        (["predict", "--config", "r2r-duet", "--data.root", demo_root, "--out", "x.json"], "no weights"),
        (["predict", "--ckpt_path", best], "--out"),
        (["test", "--ckpt_path", best], "vlnkit predict"),
        (["validate", "--ckpt_path", ""], "no checkpoint file"),
        (["validate", "--ckpt_path", config], "cannot be read as a checkpoint"),
        (["validate", "--ckpt_path", best, "--data.root", "."], "Looked for"),
        (["fit", "--config", "r2r-captions", "--data.root", "nowhere", "--model.text_model", "."], "is not a folder"),
        (["fit"], "--config"),
        (["fit", "--config", "r2r-wpcl-pretrain", "--ckpt_path", best], "--init_from"),
        (["fit", "--config", "reverie-speaker-captions", "--init_from", best], "holds a follower"),
        (["fit", "--config", "r2r-typo"], "r2r-captions"),
        (["fit", "--config", "loop.yaml"], "extends itself"),
        (["fit", "--config", "broken.yaml"], "broken.yaml"),
        (["fit", "--config", config, "--config", "typo.yaml"], "max_step"),
        (["fit", "--config", "r2r-captions"], "root"),
        (["fit", "--config", config, "--model.alpah", 1], "alpah"),
        (["fit", "--config", config, "--model.num_heads", 5], "num_heads"),
        (["fit", "--config", config, "--trainer.accelerator", "abacus"], "abacus"),
        (["fit", "--config", config, "--data.batch_size", 0], "at least 1"),
        (["fit", "--config", config, "--init_from", "runs/none/best.ckpt"], "pretraining recipe"),
    ]:
        printed = refusal(capsys, *arguments)
        assert message in printed, arguments
    assert not Path("x.json").exists()


@pytest.mark.parametrize("task", ["r2r", "reverie"])
def test_duets_files_run_directly_and_after_import(real_root, reference, capsys, task):
    folder = reference / "duet_parity"
    duet, split = folder / f"{task}_tiny.pt", folder / f"{task.upper()}_val_unseen_enc.json"
    data = ["--data.root", real_root, "--data.view_features", folder / "view_features.hdf5", "--data.feature_size", 16]
    data += ["--data.object_features", folder / "object_features.hdf5"] if task == "reverie" else []
    data += ["--split", split, "--trainer.precision", 32, "--trainer.accelerator", "cpu"]
    vlnkit("predict", "--ckpt_path", duet, "--model.num_heads", 2, *data, "--out", "direct.json")
    vlnkit("import-duet", duet, "--num-heads", 2, "--out", "imported.ckpt")
    vlnkit("predict", "--config", f"{task}-duet", "--ckpt_path", "imported.ckpt", *data, "--out", "imported.json",
           *(["--model.object_feature_size", 16] if task == "reverie" else []))  # fmt: skip

    recorded = json.loads(gzip.decompress((folder / f"{task}_outputs.json.gz").read_bytes()))["episodes"]
    walks = {
        entry["instr_id"]: [pose[0] for pose in entry["trajectory"]]
        for entry in json.loads(Path("direct.json").read_text())
    }
    assert walks == {
        episode["instr_id"]: [name for hop in episode["trajectory"] for name in hop] for episode in recorded
    }
    assert Path("imported.json").read_text() == Path("direct.json").read_text()
    assert "already exists" in refusal(capsys, "import-duet", duet, "--out", "imported.ckpt")
    assert "--init_from" in refusal(capsys, "fit", "--ckpt_path", duet)


def test_soon_predicts_on_the_real_test_inputs(real_root, demo_root, tmp_path):
    items = json.loads((real_root / "SOON" / "test.json").read_text(encoding="utf-8"))
    scan = min({item["scan"] for item in items}, key=lambda scan: sum(item["scan"] == scan for item in items))
    items = [item for item in items if item["scan"] == scan]
    Path("test.json").write_text(json.dumps(items))
    random, keys = np.random.default_rng(0), [f"{scan}_{name}" for name in DataRoot(real_root).houses[scan].viewpoints]
    FeatureStore.write("views", ((key, random.normal(size=(36, 16))) for key in keys), {})
    objects = (
        Objects(["0", "1"], random.normal(size=(2, 24)), random.normal(size=(2, 2)), np.ones((2, 2))) for _ in keys
    )
    ObjectStore.write("objects", zip(keys, objects, strict=True), {})
    small_agent(demo_root, "soon", text_positions=512, step_limit=3).save("soon.ckpt")

    files = ["--data.view_features", tmp_path / "views", "--data.object_features", tmp_path / "objects"]
    files = ["--data", "SOONDataModule", *files]
    vlnkit(
        "predict",
        "--ckpt_path",
        "soon.ckpt",
        *files,
        "--data.root",
        real_root,
        "--split",
        tmp_path / "test.json",
        "--out",
        "out.json",
    )
    entries = json.loads(Path("out.json").read_text())
    starts = {entry["instr_id"]: [[run["path"][0][0]] for run in entry["trajectory"]] for entry in entries}
    assert starts == {item["instr_id"]: item["path"] for item in items}


TWO_PROCESSES = """
import os, sys, torch
from lightning import Callback
from vlnkit.cli.main import main

class Dump(Callback):
    def on_train_end(self, trainer, agent):
        torch.save((agent.state_dict(), agent.latest_scores), f"rank{trainer.global_rank}.pt")

if __name__ == "__main__":
    two = ["--trainer.devices", "2", "--trainer.strategy", "ddp"]
    main(["fit", "--config", sys.argv[1], *two, "--trainer.callbacks", "__main__.Dump"])
    main(["predict", "--ckpt_path", "runs/reverie-wpcl/last.ckpt", "--split", "seven.json", "--out", "two.json",
          "--trainer.accelerator", "cpu", *two])
"""


def test_two_processes_agree_with_each_other_and_with_one(demo_root, tmp_path, capsys):
    items = json.loads(DataRoot(demo_root, "reverie").split_file("val_unseen").read_text())[:3]
    items[2]["instructions"] = items[2]["instructions"][:1]
    Path("seven.json").write_text(json.dumps(items))
    sections = {"data": {"val_splits": ["seven.json"], "eval_batch_size": 3}, "model": {"learning_rate": 0.03}}
    Path("two.py").write_text(TWO_PROCESSES)
    config = shrunk("reverie-wpcl", demo_root, tmp_path, **sections)
    done = subprocess.run([sys.executable, "two.py", config], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr

    (first, scores), (second, other_scores) = (torch.load(f"rank{rank}.pt") for rank in range(2))
    assert_same_weights(first, second)
    last = "runs/reverie-wpcl/last.ckpt"
    vlnkit("predict", "--ckpt_path", last, "--split", "seven.json", "--out", "one.json", "--trainer.accelerator", "cpu")
    assert Path("two.json").read_text() == Path("one.json").read_text()
    capsys.readouterr()
    vlnkit("score", "one.json", "--root", demo_root, "--task", "reverie", "--split", "seven.json", "--json")
    alone = json.loads(capsys.readouterr().out)
    assert alone["episodes"] == 7
    assert scores["seven"] == other_scores["seven"] == pytest.approx(alone)
