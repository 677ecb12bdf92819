import shutil

import pytest

from tests.cli.running import vlnkit

SHORT = ["--data.batch_size=2", "--trainer.accelerator=cpu", "--trainer.precision=32-true", "--model.feature_size=16"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="package")
def follower(demo_root, tiny_bert, tmp_path_factory):
    """The checkpoint of two steps of a small caption follower, whose text model is frozen."""
    folder = tmp_path_factory.mktemp("follower")
    sizes = ["--model.hidden_size=16", "--model.num_heads=2", "--model.feed_forward_size=16", "--model.step_limit=4"]
    models = [f"--model.text_model={tiny_bert}", f"--data.caption_encoder={tiny_bert}"]
    run = ["--trainer.max_steps=2", f"--trainer.default_root_dir={folder}", f"--data.root={demo_root}"]
    vlnkit("fit", "--config=r2r-captions", *SHORT, *sizes, *models, *run)
    return folder / "last.ckpt"


@pytest.fixture(scope="package")
def speaker(demo_root, tiny_llama, tmp_path_factory):
    """The checkpoint of a speaker with adapters, after one step of each network."""
    folder = tmp_path_factory.mktemp("speaker")
    models = [f"--model.generator={tiny_llama}", f"--model.discriminator={tiny_llama}", "--model.quantization=null"]
    steps = ["--model.generator_steps=1", "--model.discriminator_steps=1", "--model.adversarial_steps=0"]
    data = [f"--data.view_features={demo_root}/views.hdf5", "--data.object_lists=object_lists.json"]
    data += [f"--data.root={demo_root}", "--data.feature_size=16", "--data.val_splits=[val_unseen]"]
    run = ["--model.max_tokens=6", "--trainer.accumulate_grad_batches=1", f"--trainer.default_root_dir={folder}"]
    vlnkit("fit", "--config=reverie-aigen-llama", *SHORT, *models, *steps, *data, *run)
    return folder / "last.ckpt"


@pytest.fixture(params=["follower", "speaker"])
def trained(request):
    """Each of those in turn."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Give a function that puts a folder into an offline Hub cache, as a commit of a repository's main branch."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def publish(folder, name, commit="a" * 40):
        repository = tmp_path / "hub" / f"models--{name.replace('/', '--')}"
        shutil.copytree(folder, repository / "snapshots" / commit)
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / "main").write_text(commit)

    return publish
