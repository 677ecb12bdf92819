import base64
import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from vlnkit import InstructionGAN
from vlnkit.cli.main import main
from vlnkit.recipes import load_recipe, recipe_names

RECIPES = [name for name in recipe_names() if load_recipe(name)["model"]["class_path"] == "vlnkit.InstructionGAN"]


def in_new_process(*arguments):
    command = [sys.executable, Path(sys.executable).with_name("vlnkit"), *map(str, arguments)]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[2], timeout=200)


def logged(folder, name):
    with (folder / "logs" / "version_0" / "metrics.csv").open() as file:
        return {int(row["step"]) + 1: float(row[name]) for row in csv.DictReader(file) if row.get(name)}


@pytest.fixture(scope="module")
def resnet_tsv(make_data, tmp_path_factory):
    store, path = make_data().scenes.view_store, tmp_path_factory.mktemp("tsv") / "features.tsv"
    with path.open("w") as file:
        for scan, viewpoint in (key.split("_") for key in store.spans):
            encoded = base64.b64encode(store.views(scan, viewpoint)[:, :16].astype("<f4").tobytes()).decode()
            print(scan, viewpoint, 640, 480, 60, encoded, sep="\t", file=file)
    return path


@pytest.fixture(scope="module")
def shrunk(demo_root, tiny_llama, other_llama, tiny_bert, resnet_tsv):
    """Give the command line that runs a recipe with small models, for few steps, on generated houses."""

    def command(recipe, folder, **more):
        options = {"model.feature_size": 16, "model.max_tokens": 10}
        options |= {"model.generator_steps": 2, "model.discriminator_steps": 1, "model.adversarial_steps": 1}
        options |= {"data.root": demo_root, "data.batch_size": 2, "trainer.default_root_dir": folder}
        options |= {"trainer.accelerator": "cpu", "trainer.precision": "32-true", "model.base_dtype": "float32"}
        if recipe.endswith("captions"):
            options |= {
                "model.scratch_width": 32,
                "model.scratch_layers": 1,
                "model.candidates": 3,
                "data.caption_encoder": tiny_bert,
            }
        elif recipe.endswith("smollm"):
            options |= {"model.generator": tiny_llama, "model.discriminator": tiny_llama}
            options |= {"data.caption_encoder": tiny_bert}
        else:
            options |= {
                "model.generator": tiny_llama,
                "model.discriminator": other_llama,
                "data.view_features": resnet_tsv,
            }
            options |= {"trainer.accumulate_grad_batches": 2}
        if recipe == "reverie-aigen-llama":
            options["data.object_lists"] = "object_lists.json"
        return ["fit", "--config", recipe, *(f"--{name}={value}" for name, value in (options | more).items())]

    return command


def test_the_papers_recipe_has_the_papers_settings(monkeypatch):
    monkeypatch.setattr(InstructionGAN, "build_generator", lambda self: torch.nn.Identity())
    recipe = load_recipe("reverie-aigen-llama")
    settings = InstructionGAN(**recipe["model"].get("init_args", {})).hparams
    assert ("Llama-2-7b-chat" in settings.generator, "open_llama_3b" in settings.discriminator) == (True, True)
    assert (settings.generator_lr, settings.discriminator_lr) == (0.2e-3, 0.2e-2)
    assert recipe["data"]["init_args"]["batch_size"] * recipe["trainer"]["accumulate_grad_batches"] == 48
    departures = ["likelihood_weight", "mismatch_weight", "turns", "face_target", "goal_panorama"]
    departures += ["side_views", "storey", "copy_label", "weight_decay", "feature_dropout"]
    assert not any(settings[name] for name in departures)
    assert settings.optimizer == "adamw"


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_runs_all_stages_and_its_predictions_score_as_logged(recipe, shrunk, demo_root, tmp_path, capsys):
    main(shrunk(recipe, tmp_path))
    assert list(logged(tmp_path, "train/likelihood_loss")) == ([] if "aigen" in recipe else [4])
    assert list(logged(tmp_path, "train/loss")) == [1, 2, 3, 4]
    assert list(logged(tmp_path, "train/discriminator_loss")) == [3, 4]
    assert list(logged(tmp_path, "val_unseen/cider")) == [2, 4]

    out, predict = tmp_path / "spoken.json", ["predict", f"--ckpt_path={tmp_path / 'last.ckpt'}"]
    if recipe == "reverie-aigen-llama":  # NF4
        in_new_process(*predict, f"--out={out}")
    else:
        main([*predict, f"--out={out}"])
    written = {str(item.get("id", item["path_id"])): item["instructions"] for item in json.loads(out.read_text())}
    samples = json.loads((tmp_path / "logs" / "version_0" / "samples" / "step-4.json").read_text())
    assert samples[-1]["split"] == "val_unseen"
    assert written[samples[-1]["id"]] == [samples[-1]["generated"]]

    capsys.readouterr()
    main(
        [
            "score-instructions",
            str(out),
            f"--root={demo_root}",
            f"--task={recipe.split('-')[0]}",
            "--split=val_unseen",
            "--json",
        ]
    )
    scores = json.loads(capsys.readouterr().out)
    assert scores == pytest.approx(
        {name: logged(tmp_path, f"val_unseen/{name}")[4] for name in scores}, rel=1e-5, abs=0
    )


def test_two_processes_agree_with_each_other_and_with_one(shrunk, tmp_path):
    two, one, recipe = tmp_path / "two", tmp_path / "one", "reverie-aigen-llama"
    in_new_process(
        *shrunk(recipe, two, **{"trainer.devices": 2, "trainer.strategy": "ddp"}),
        "--trainer.callbacks+=tests.speaker.runs.KeepEachRank",
    )
    first, second = (torch.load(two / f"rank-{rank}.pt") for rank in range(2))
    assert_close(first, second, rtol=0, atol=0)
    assert all(weight.any() for name, weight in first.items() if "lora_B" in name)
    assert logged(two, "val_unseen/episodes") == {2: 4, 4: 4}

    main(shrunk(recipe, one, **{"data.batch_size": 4, "trainer.max_steps": 2}))
    # Later stages draw each process's own noise, so only the first can be compared.
    assert_close(*(torch.load(run / "best-generator.ckpt")["state_dict"] for run in (two, one)), rtol=0, atol=2e-5)
    main(["fit", f"--ckpt_path={one / 'last.ckpt'}", "--trainer.max_steps=-1"])
    assert torch.load(one / "best-adversarial.ckpt")["global_step"] == 4

    main(
        [
            *shrunk(recipe, tmp_path, **{"model.generator_steps": 0, "trainer.max_steps": 1}),
            f"--init_from={one / 'last.ckpt'}",
        ]
    )
    before, after = (torch.load(run / "last.ckpt")["state_dict"] for run in (one, tmp_path))
    assert {name.split(".")[0] for name in before if not before[name].equal(after[name])} == {"discriminator"}
