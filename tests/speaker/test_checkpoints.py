import json

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

from tests.speaker.runs import Record, make_trainer
from vlnkit import InputError, InstructionGAN
from vlnkit.training.callbacks import KeepCheckpoints

RUN = {
    "stirred": False,
    "quantization": "nf4",
    "lora_dropout": 0.1,
    "decay": True,
    "generator_lr": 1e-2,
    "likelihood_weight": 0.1,
}


def fit(gan, data, folder, checkpoint=None, **options):
    record = Record()
    trainer = make_trainer(
        callbacks=[record, KeepCheckpoints()],
        enable_checkpointing=True,
        default_root_dir=folder,
        accumulate_grad_batches=2,
        limit_val_batches=1,
        **options,
    )
    trainer.fit(gan, data, ckpt_path=checkpoint, weights_only=True)
    return record


def part(state, network):
    return {name: tensor for name, tensor in state.items() if name.startswith(f"{network}.")}


def stored(path):
    return torch.load(path, weights_only=True)


@pytest.fixture(scope="module")
def unbroken(make_gan, make_data, tmp_path_factory):
    gan, folder = make_gan(**RUN), tmp_path_factory.mktemp("unbroken")
    return gan, fit(gan, make_data(batch_size=2), folder), folder


def test_checkpoints_hold_only_what_trains_and_each_generator_stage_keeps_its_best(unbroken, tiny_llama):
    gan, _, folder = unbroken
    steps = {path.stem: stored(path)["global_step"] for path in folder.glob("*.ckpt")}
    assert steps.pop("best") in (2, 6)
    assert steps == {"best-generator": 2, "best-adversarial": 6, "last": 6}
    checkpoint = stored(folder / "last.ckpt")
    assert checkpoint["state_dict"].keys() == {name for name, weight in gan.named_parameters() if weight.requires_grad}
    assert all("lora_" in name for name in checkpoint["state_dict"] if ".model." in name)
    assert checkpoint["hyper_parameters"]["generator"] == str(tiny_llama)
    assert checkpoint["hyper_parameters"]["most_objects"] == 10


@pytest.mark.parametrize("stop", [1, 3, 5])
def test_a_run_resumed_in_any_stage_continues_as_the_unbroken_one(unbroken, make_gan, make_data, stop, tmp_path):
    whole, expected, _ = unbroken
    assert len(fit(make_gan(**RUN), make_data(batch_size=2), tmp_path, max_steps=stop).changed) == stop
    gan = make_gan(**RUN)
    record = fit(gan, make_data(batch_size=2), tmp_path, tmp_path / "last.ckpt")
    assert record.rates == expected.rates[stop:]
    assert_close(record.gradients, expected.gradients[stop:], rtol=0, atol=0)
    assert_close(gan.state_dict(), whole.state_dict(), rtol=0, atol=0)


def test_resuming_a_finished_run_trains_no_further(unbroken, make_gan, make_data, tmp_path):
    assert fit(make_gan(**RUN), make_data(batch_size=2), tmp_path, unbroken[2] / "last.ckpt").changed == []


def test_loading_gives_the_same_text_and_builds_the_discriminator_only_when_asked(unbroken, batch, make_gan):
    gan, _, folder = unbroken
    loaded = InstructionGAN.load_from_checkpoint(folder / "last.ckpt")
    written = loaded.speak(batch.items, batch.scenes)
    assert written == gan.speak(batch.items, batch.scenes) != make_gan(**RUN).speak(batch.items, batch.scenes)
    assert loaded.discriminator is None
    assert_close(loaded.state_dict(), gan.state_dict())
    loaded.require_discriminator()
    assert_close(dict(loaded.discriminator.trained_weights()), dict(gan.discriminator.trained_weights()))


@pytest.mark.parametrize("network", ["generator", "discriminator"])
def test_a_missing_adapter_key_is_an_error(unbroken, network, tmp_path):
    checkpoint = stored(unbroken[2] / "last.ckpt")
    key = next(name for name in part(checkpoint["state_dict"], network) if "lora_B" in name)
    del checkpoint["state_dict"][key]
    torch.save(checkpoint, tmp_path / "damaged.ckpt")
    with pytest.raises(InputError, match=f"lacks {key}"):
        InstructionGAN.load_from_checkpoint(tmp_path / "damaged.ckpt").require_discriminator()


def test_each_stage_runs_alone_from_the_last_ones_checkpoint(make_gan, make_data, tmp_path, capsys):
    states, previous = [], None
    for stage in ("generator", "discriminator", "adversarial"):
        steps = {"generator_steps": 0, "discriminator_steps": 0, "adversarial_steps": 0} | {f"{stage}_steps": 1}
        gan = make_gan(stirred=False, **steps)
        if previous:
            gan.load_weights(previous)
            assert_close(gan.state_dict(), states[-1])
        fit(gan, make_data(), tmp_path / stage)
        previous = tmp_path / stage / f"best-{stage}.ckpt"
        states.append(stored(previous)["state_dict"])
    assert not part(states[0], "discriminator")
    assert_close(part(states[1], "generator"), states[0], rtol=0, atol=0)
    # One Adam step moves no weight by more than its rate, so the last stage began from both trained networks.
    assert_close(states[2], states[1], rtol=0, atol=2.001e-3)
    said = capsys.readouterr().err
    assert said.index("the generator alone") < said.index("the generator and the discriminator")


def test_a_discriminator_on_another_base_is_left_behind(unbroken, make_gan, tiny_llama):
    gan = make_gan(**RUN, discriminator=tiny_llama)
    gan.load_weights(unbroken[2] / "last.ckpt")
    assert_close(gan.state_dict(), part(unbroken[0].state_dict(), "generator"))


def test_adapters_are_refused_at_another_scale(unbroken):
    with pytest.raises(InputError, match=r"lora_alpha=8\.0"):
        InstructionGAN.load_from_checkpoint(unbroken[2] / "last.ckpt", lora_alpha=16.0)


def test_a_hub_model_is_pinned_to_its_commit(make_gan, tiny_llama, tmp_path, monkeypatch):
    repository, first, second = tmp_path / "models--someone--tiny", "a" * 40, "b" * 40
    for folder in ("snapshots", "refs"):
        (repository / folder).mkdir(parents=True)
    for commit in (first, second):
        (repository / "snapshots" / commit).symlink_to(tiny_llama)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (repository / "refs" / "main").write_text(first)
    make_gan(stirred=False, generator="someone/tiny").save(tmp_path / "saved.ckpt")
    (repository / "refs" / "main").write_text(second)
    assert InstructionGAN.load_from_checkpoint(tmp_path / "saved.ckpt").hparams.generator_revision == first
    with pytest.raises(InputError, match=f"trained on someone/tiny at revision {first}"):
        make_gan(stirred=False, generator="someone/tiny").load_weights(tmp_path / "saved.ckpt")


@pytest.mark.parametrize("settings", [{"quantization": "nf4"}, {"lora_rank": 0}])
def test_a_pretrained_folder_gives_back_the_generator(make_gan, batch, settings, tmp_path):
    gan = make_gan(turns=True, **settings)
    torch.nn.init.normal_(next(iter(gan.generator.trained_weights().values())))
    gan.save_pretrained(tmp_path / "speaker")
    loaded = InstructionGAN.from_pretrained((tmp_path / "speaker").rename(tmp_path / "moved"))
    assert_close(loaded.state_dict(), part(gan.state_dict(), "generator"), rtol=0, atol=0)
    assert loaded.speak(batch.items, batch.scenes) == gan.speak(batch.items, batch.scenes)


def test_the_folder_is_a_plain_peft_adapter_that_is_checked_on_loading(make_gan, tiny_llama, tmp_path):
    gan, ids = make_gan(), torch.tensor([[0, 40, 50]])
    gan.save_pretrained(tmp_path)
    plain = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(tiny_llama), tmp_path)
    assert_close(plain(ids).logits, gan.generator.model(ids).logits)
    with pytest.raises(InputError, match="already exists"):
        gan.save_pretrained(tmp_path)

    adapter = load_file(tmp_path / "adapter_model.safetensors")
    adapter.popitem()
    save_file(adapter, tmp_path / "adapter_model.safetensors")
    with pytest.raises(InputError, match=r"lacks generator.*lora_"):
        InstructionGAN.from_pretrained(tmp_path)
    (tmp_path / "speaker.json").write_text(json.dumps({"format_version": 3, "settings": {}}))
    with pytest.raises(InputError, match="format version 3"):
        InstructionGAN.from_pretrained(tmp_path)


def test_features_of_another_origin_or_width_must_be_asked_for(unbroken, make_gan, tmp_path):
    gan, _, folder = unbroken
    gan.save_pretrained(tmp_path)
    for source in (tmp_path, folder / "last.ckpt"):
        same, wider = make_gan(**RUN), make_gan(**RUN, feature_size=20)
        same.load_weights(source)
        assert same.trained_on == gan.trained_on != {}
        with pytest.raises(InputError, match="does not fit"):
            wider.load_weights(source)
        wider.load_weights(source, new_features=True)
        assert wider.trained_on == {}
        assert_close(*(part(each.state_dict(), "generator.model") for each in (wider, gan)))
