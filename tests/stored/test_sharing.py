"""Model folders: what they hold, and that every command takes them."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from huggingface_hub import HfApi, ModelCard
from huggingface_hub.errors import HfHubHTTPError
from safetensors.torch import load_file
from transformers import BertConfig, BertModel

from tests.agent.small import assert_same_weights, quiet_trainer, small_agent, small_data
from tests.cli.running import refusal, vlnkit
from vlnkit import InputError, InstructionGAN, MultiTaskDataModule, WPCLAgent
from vlnkit.augment.models import Model
from vlnkit.files import DataRoot

ON_THE_CPU = ["--trainer.accelerator=cpu", "--trainer.precision=32-true"]


def stamp(checkpoint):
    return torch.load(checkpoint, weights_only=True)["vlnkit"]


def class_of(checkpoint):
    return {"follower": WPCLAgent, "speaker": InstructionGAN}[stamp(checkpoint)["kind"]]


def predicted(model, *options):
    vlnkit("predict", "--ckpt_path", model, "--split=val_unseen", "--out=out.json", *ON_THE_CPU, *options)
    content = json.loads(Path("out.json").read_text())
    Path("out.json").unlink()
    return content


def test_a_folder_and_a_hub_name_predict_as_the_checkpoint_with_only_a_root(trained, own_root, hub):
    vlnkit("export", trained, "--out=model")
    hub("model", "someone/model")
    expected = predicted(trained)
    assert predicted("model", "--data.root", own_root) == expected
    assert predicted("someone/model", "--data.root", own_root) == expected
    assert not class_of(trained).from_pretrained("someone/model@" + "a" * 40).training


def test_a_folder_holds_no_path_of_this_machine_and_no_frozen_weight(trained, tmp_path_factory):
    vlnkit("export", trained, "--out=model")
    for file in Path("model").iterdir():
        assert file.suffix in (".json", ".md", ".safetensors")
        assert file.stat().st_mode == Path("model/README.md").stat().st_mode
        assert str(tmp_path_factory.getbasetemp()).encode() not in file.read_bytes(), file
    module = class_of(trained).load_from_checkpoint(trained)
    trains = sum(weight.numel() for weight in module.parameters() if weight.requires_grad)
    stored = sum(tensor.numel() for file in Path("model").glob("*.safetensors") for tensor in load_file(file).values())
    frozen = module.text_encoder.model if module.kind == "follower" else module
    assert stored == trains and any(not weight.requires_grad for weight in frozen.parameters())


def test_a_folder_runs_in_the_precision_that_its_run_asked_for(trained, demo_root, capsys):
    vlnkit("export", trained, "--out=model")
    with pytest.raises(SystemExit, match="0"):
        vlnkit("validate", "--ckpt_path=model", "--data.root", demo_root, "--print_config")
    assert "precision: 32" in capsys.readouterr().out


def test_on_another_machine_a_local_text_model_must_be_named(follower, demo_root, tiny_bert, monkeypatch, capsys):
    vlnkit("export", follower, "--out=model")
    assert "give a copy with --model.text_model" in capsys.readouterr().err
    monkeypatch.setenv("VLNKIT_CACHE", "another-cache")
    assert "--model.text_model FOLDER" in refusal(capsys, "validate", "--ckpt_path=model", "--data.root", demo_root)
    copy = shutil.copytree(tiny_bert, "copy")
    named = ["--data.root", demo_root, "--model.text_model", copy, "--data.caption_encoder", copy]
    assert predicted("model", *named) == predicted(follower)


def test_a_frozen_model_from_the_hub_is_named_with_its_revision(demo_root, tiny_bert, hub):
    hub(tiny_bert, "someone/bert", "a" * 40)
    agent = small_agent(demo_root, text_model="someone/bert", tokenizer=None)
    agent.save_pretrained("model")
    Path("broken").mkdir()
    hub("broken", "someone/bert", "b" * 40)  # the main branch moves on
    assert WPCLAgent.from_pretrained("model").hparams.text_model_revision == "a" * 40
    card = ModelCard.load("model/README.md")
    assert card.data.base_model == ["someone/bert"] and "a" * 40 in card.text


def test_fine_tuning_on_another_text_model_leaves_the_old_revision_behind(demo_root, tiny_bert, hub, capsys):
    hub(tiny_bert, "someone/bert", "a" * 40)
    wider = BertModel(BertConfig.from_pretrained(tiny_bert, hidden_size=24))
    wider.save_pretrained(shutil.copytree(tiny_bert, "wider"))
    hub("wider", "someone/wider", "b" * 40)
    small_agent(demo_root, text_model="someone/bert", tokenizer=None, vocab_size=30522).save_pretrained("model")
    data = ["--data.root", demo_root, "--data.view_features=views.hdf5", "--data.feature_size=16", "--model.alpha=0"]
    short = ["--trainer.max_steps=1", "--trainer.limit_val_batches=0", "--data.batch_size=1", *ON_THE_CPU]
    command = ["fit", "--init_from=model", "--model.text_model", "someone/wider", *data, *short]
    assert "text_model is not the one" in refusal(capsys, *command)
    vlnkit(*command, "--new_features=true", "--trainer.default_root_dir=run")
    assert WPCLAgent.load_from_checkpoint("run/last.ckpt").hparams.text_model_revision == "b" * 40


def test_the_card_gives_the_scores_of_these_weights_and_the_terms(follower, demo_root):
    vlnkit("export", follower, "--out=model")
    card = Path("model/README.md").read_text()
    head, row = (
        next([cell.strip(" `") for cell in line.split("|")] for line in card.splitlines() if line.startswith(start))
        for start in ("| Split", "| `val_unseen`")
    )
    agent = WPCLAgent.from_pretrained("model")
    data = small_data(demo_root, view_features="captions", caption_encoder=agent.hparams.text_model)
    (measured,) = quiet_trainer(".").validate(agent, dataloaders=data.val_dataloader()[-1], verbose=False)
    assert dict(zip(head, row, strict=True))["tl"] == f"{measured['val_unseen/tl']:.3f}"
    assert "https://kaldir.vc.cit.tum.de/matterport/MP_TOS.pdf" in card


def test_scores_of_other_weights_or_of_part_of_a_split_stay_off_the_card(demo_root):
    agent, data = small_agent(demo_root, step_limit=2), small_data(demo_root)

    def has_scores():
        agent.save_pretrained("model", overwrite=True)
        return "None were measured" not in Path("model/README.md").read_text()

    quiet_trainer(".", limit_val_batches=1).validate(agent, data, verbose=False)
    assert not has_scores()
    quiet_trainer(".").validate(agent, data, verbose=False)
    assert has_scores()
    quiet_trainer(".", max_steps=1, limit_val_batches=0).fit(agent, data)
    assert not has_scores()
    vlnkit("export", "model", "--out=scored", "--data.root", demo_root)
    assert json.loads(Path("scored/follower.json").read_text())["scores"]["val_unseen"]["episodes"] == 12


def test_the_held_out_mark_follows_folders_and_fine_tuning(trained, demo_root):
    module = class_of(trained).load_from_checkpoint(trained)
    module.pre_explored = {"house003"}
    module.save_pretrained("model")
    assert "Pre-explored" in Path("model/README.md").read_text()
    assert class_of(trained).from_pretrained("model").pre_explored == {"house003"}
    short = ["--trainer.max_steps=1", "--trainer.limit_val_batches=0", "--trainer.default_root_dir=run", *ON_THE_CPU]
    vlnkit("fit", "--init_from=model", "--data.root", demo_root, *short)
    assert stamp("run/last.ckpt")["pre_explored"] == ["house003"]
    assert stamp("run/last.ckpt")["class_path"] == f"vlnkit.{class_of(trained).__name__}"


def test_follow_and_augment_take_folders(follower, speaker, demo_root, capsys):
    vlnkit("export", follower, "--out=follower")
    vlnkit("export", speaker, "--out=speaker")
    item = DataRoot(demo_root).items("val_unseen")[0]
    walk = [item.references[0], "--start", item.path[0], "--house", item.scan]
    capsys.readouterr()
    vlnkit("follow", follower, *walk)
    expected = capsys.readouterr().out
    vlnkit("follow", "follower", *walk, "--data.root", demo_root)  # onto its own picture
    assert capsys.readouterr().out == expected
    Path("route.svg").write_text("mine")
    assert "--overwrite" in refusal(capsys, "follow", follower, *walk)
    assert "--root" in refusal(capsys, "follow", "follower", *walk, "--overwrite")
    vlnkit("augment", "--speaker=speaker", "--root", demo_root, "--paths=2", "--no-encodings", "--out=new.json")
    assert len(DataRoot(demo_root, "reverie").items(str(Path("new.json").absolute()))) == 2


def test_a_mix_of_tasks_is_stored_and_each_part_can_be_opened(demo_root):
    files = {"view_features": "views.hdf5", "feature_size": 16, "object_features": "objects.hdf5"}
    data = MultiTaskDataModule(demo_root, tasks=["r2r", "reverie"], batch_size=2, object_feature_size=16, **files)
    agent = small_agent(demo_root, "reverie", alpha=0.0, step_limit=2)
    quiet_trainer(".", max_steps=1, limit_val_batches=0).fit(agent, data)
    agent.save_pretrained("model")
    with pytest.raises(InputError, match="--task: r2r, reverie"):
        Model.open("model", "follower", None, {"root": demo_root})
    model = Model.open("model", "follower", "reverie", {"root": demo_root})
    assert model.data().items("train")[0].task == "reverie"
    assert_same_weights(model.load(torch.device("cpu"))[0].state_dict(), agent.state_dict())


def test_export_replaces_only_a_model_folder_and_only_when_asked(follower, speaker, own_root, capsys):
    vlnkit("export", speaker, "--out=model")
    assert "--overwrite" in refusal(capsys, "export", follower, "--out=model")
    assert "also an input" in refusal(capsys, "export", "model", "--out=model")
    assert "did not write" in refusal(capsys, "export", follower, "--out", own_root, "--overwrite")
    assert "is a file" in refusal(capsys, "export", follower, "--out", follower, "--overwrite")
    vlnkit("export", follower, "--out=model", "--overwrite")
    assert Path("model/follower.json").exists() and not Path("model/speaker.json").exists()


def test_what_is_no_model_gets_a_message(follower, speaker, demo_root, hub, capsys):
    vlnkit("export", follower, "--out=model")
    InstructionGAN("from-scratch", "from-scratch", feature_size=16).save("untrained.ckpt")
    small_agent(demo_root, "soon").save("unknown.ckpt")
    for source, message in [
        ("nobody/nothing", "Hub"),
        (demo_root, "follower.json"),
        ("untrained.ckpt", "--data R2RDataModule"),
        ("unknown.ckpt", "does not say what its task is"),
    ]:
        assert message in refusal(capsys, "validate", "--ckpt_path", source, "--data.root", demo_root)
    assert "--init_from" in refusal(capsys, "fit", "--ckpt_path=model")
    assert "only one" in refusal(capsys, "fit", "--ckpt_path", follower, "--init_from=model")
    assert "a follower is needed" in refusal(capsys, "follow", speaker, "Go.", "--start=a")
    config = json.loads(Path("model/follower.json").read_text())
    assert "cannot take" in refusal(capsys, "export", follower, "--out=again", "--data.batch_size=many")
    Path("model/tokenizer.json").write_text("{}")
    assert "damaged" in refusal(capsys, "export", "model", "--out=again", "--model.tokenizer=model")
    for damaged, message in [([], "not a valid"), (config | {"data": {"class_path": 3}}, "damaged")]:
        Path("model/follower.json").write_text(json.dumps(damaged))
        assert message in refusal(capsys, "export", "model", "--out=again")


def test_push_uploads_the_folder_to_a_new_private_repository(demo_root, monkeypatch):
    repositories = {}

    def create_repo(self, name, private, exist_ok):
        if name in repositories and not exist_ok:
            raise HfHubHTTPError("Conflict", response=SimpleNamespace(status_code=409, headers={}, request=None))
        repositories[name] = private

    def upload_folder(self, repo_id, folder_path, commit_message):
        shutil.copytree(folder_path, "uploaded", dirs_exist_ok=True)
        return SimpleNamespace(commit_url=f"commit of {repo_id}")

    monkeypatch.setattr(HfApi, "create_repo", create_repo)
    monkeypatch.setattr(HfApi, "upload_folder", upload_folder)
    agent = small_agent(demo_root)
    assert agent.push_to_hub("someone/model") == "commit of someone/model"
    assert repositories == {"someone/model": True}
    assert "--ckpt_path someone/model" in Path("uploaded/README.md").read_text()
    assert_same_weights(WPCLAgent.from_pretrained("uploaded").state_dict(), agent.state_dict())
    with pytest.raises(InputError, match="overwrite=True"):
        agent.push_to_hub("someone/model")
    agent.push_to_hub("someone/model", overwrite=True)
