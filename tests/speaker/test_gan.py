import json
import math
import zlib

import pytest
import torch
from lightning.pytorch.plugins import MixedPrecision
from torch.testing import assert_close

from tests.speaker.runs import Record, gradients, make_trainer
from vlnkit import InputError, InstructionGAN
from vlnkit.speaker.stages import Stages

ADVERSARIAL_ONLY = {"generator_steps": 0, "discriminator_steps": 0, "adversarial_steps": 1}


class FixedNoise(InstructionGAN):
    """An episode's noise depends only on its id, and ends its fake early or late."""

    def draw_noise(self, batch):
        rows = []
        for episode in batch.episodes:
            seed = zlib.crc32(episode.instr_id.encode())
            torch.manual_seed(seed)
            rows.append(super().draw_noise(batch[:1]))
            rows[-1][0, seed % 9, self.generator.end] = 100
        return torch.cat(rows)


def networks(names):
    return {name.split(".")[0] for name in names}


def norm(found, network):
    return float(torch.cat([each.flatten() for name, each in found.items() if name.startswith(network)]).norm())


def first_gradients(gan, data, **options):
    record = Record()
    make_trainer(callbacks=[record], max_steps=1, **options).fit(gan, data)
    return record.gradients[0]


def test_the_losses_are_the_papers_equations(make_gan):
    gan, real, fake = make_gan(stirred=False), torch.logit(torch.tensor([0.9])), torch.logit(torch.tensor([0.2]))
    assert gan.generator_loss(fake).item() == pytest.approx(-math.log(0.2))
    assert gan.discriminator_loss(real, fake).item() == pytest.approx(-math.log(1 - 0.2) - math.log(0.9))


def test_each_network_gets_the_gradient_of_its_own_loss_and_no_other(make_gan, batch):
    gan = make_gan(cls=FixedNoise)
    loss, logs = gan.objective(batch, "adversarial", temperature=0.7)
    loss.backward()
    found = gradients(gan)

    # The textbook way: one graph through both networks, differentiated once for each.
    generator, discriminator = gan.generator, gan.discriminator
    prompts, noise = gan.prompts(batch.items, batch.scenes), gan.draw_noise(batch)
    fake = generator.sample(prompts, noise)
    on_fake = discriminator(prompts, fake, discriminator.embed(fake, generator.relax(prompts, fake, noise, 0.7)))
    on_real = discriminator(prompts, generator.encode([episode.instruction.text for episode in batch.episodes]))
    losses = {
        "generator": -on_fake.sigmoid().log().mean(),
        "discriminator": -((1 - on_fake.sigmoid()).log() + on_real.sigmoid().log()).mean(),
    }
    for name, own in losses.items():
        trained = {f"{name}.{key}": weight for key, weight in getattr(gan, name).trained_weights().items()}
        expected = dict(zip(trained, torch.autograd.grad(own, [*trained.values()], retain_graph=True), strict=True))
        assert_close({key: found[key] for key in trained}, expected)
        assert_close(logs[f"{name}_loss"], own)
    assert_close(loss, sum(losses.values()))
    assert logs["real_accuracy"] == (on_real.sigmoid() > 0.5).float().mean()
    assert logs["fake_accuracy"] == (on_fake.sigmoid() < 0.5).float().mean()


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_the_verdict_reaches_every_adapter_under_nf4_before_and_after_validation(
    make_gan, make_data, precision, monkeypatch
):
    monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: True)  # where evaluation repacks weights
    dtype = "bfloat16" if precision == "bf16-mixed" else "float32"
    gan, record = (
        make_gan(quantization="nf4", base_dtype=dtype, **ADVERSARIAL_ONLY | {"adversarial_steps": 2}),
        Record(),
    )
    make_trainer(callbacks=[record], precision=precision, limit_val_batches=1, val_check_interval=1).fit(
        gan, make_data()
    )
    assert "val_unseen/cider" in record.logged[1]
    adapters = [name for name in gan.state_dict() if name.startswith("generator.") and "lora_" in name]
    assert len(adapters) == 2 * 7 * 2
    assert all(found[name].abs().sum() > 0 for found in record.gradients for name in adapters)
    assert set().union(*record.changed) <= gan.state_dict().keys()  # no frozen weight was repacked
    assert sum(weight.dtype == torch.uint8 for weight in gan.parameters()) == 3 * 7


def test_each_stage_changes_only_its_networks_and_a_step_is_one_window(make_gan, make_data):
    gan, record = make_gan(decay=True, adversarial_lr_factor=0.1), Record()
    trainer = make_trainer(callbacks=[record], accumulate_grad_batches=2)
    trainer.fit(gan, make_data())
    assert (trainer.global_step, trainer.fit_loop.epoch_loop.batch_progress.total.completed) == (6, 12)
    alone, judge = {"generator"}, {"discriminator"}
    assert [networks(names) for names in record.changed] == [alone] * 2 + [judge] * 2 + [alone | judge] * 2
    assert set().union(*record.changed) <= gan.state_dict().keys()
    assert record.rates == [pytest.approx([2e-4 * share, 2e-3 * share]) for share in (1, 0.5, 1, 0.5, 0.1, 0.05)]
    assert [logged.get("train/temperature") for logged in record.logged] == [None] * 4 + [1, 0.5]
    shown = ["generator_loss", "discriminator_loss", "real_accuracy", "fake_accuracy", "unique", "distinct_2"]
    assert {f"train/{name}" for name in shown} <= record.logged[-1].keys()


def test_warm_up_starts_again_in_each_stage():
    rates = [Stages(4, 0, 8).rate(step, warmup=0.5, decay=False, adversarial_factor=1) for step in range(9)]
    assert rates == [0.5, 1, 1, 1, 0.25, 0.5, 0.75, 1, 1]


@pytest.mark.parametrize("stage", ["generator", "discriminator", "adversarial"])
def test_48_accumulated_samples_give_the_gradients_of_one_batch(make_gan, make_data, stage):
    settings = dict.fromkeys(ADVERSARIAL_ONLY, 0) | {f"{stage}_steps": 1, "likelihood_weight": 0.1, "max_tokens": 24}
    whole, parts = (
        first_gradients(
            make_gan(cls=FixedNoise, **settings), make_data(batch_size=size), accumulate_grad_batches=48 // size
        )
        for size in (48, 1)
    )
    assert whole
    assert_close(parts, whole, rtol=1e-3, atol=1e-5)


def test_clipping_scales_each_network_by_its_own_norm(make_gan, make_data):
    free, clipped = (
        first_gradients(make_gan(**ADVERSARIAL_ONLY), make_data(), gradient_clip_val=most) for most in (None, 1e-3)
    )
    assert min(norm(free, "generator"), norm(free, "discriminator")) > 1e-2
    expected = {name: each * 1e-3 / norm(free, name.split(".")[0]) for name, each in free.items()}
    assert_close(clipped, expected, rtol=1e-3, atol=1e-9)


def test_loss_scaling_keeps_a_faint_verdict_from_underflowing_in_fp16(make_gan, make_data):
    class Faint(FixedNoise):
        def generator_loss(self, fake):
            return super().generator_loss(fake) * 1e-7

        def discriminator_loss(self, real, fake):
            return super().discriminator_loss(real, fake) * 1e-7

    scaler = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu", init_scale=2.0**28))
    half = first_gradients(make_gan(cls=Faint, base_dtype="float16", **ADVERSARIAL_ONLY), make_data(), plugins=[scaler])
    full = first_gradients(make_gan(cls=Faint, **ADVERSARIAL_ONLY), make_data())
    errors = {name: half[name] - full[name] for name in full}
    for network in ("generator", "discriminator"):
        assert norm(errors, network) < 0.05 * norm(full, network)


def test_the_extra_terms_add_their_own_gradients(make_gan, batch):
    def found(stage="adversarial", **settings):
        gan = make_gan(cls=FixedNoise, **settings)
        loss, logs = gan.objective(batch, stage)
        loss.backward()
        return gan, logs, gradients(gan.generator)

    (_, _, plain), (_, _, likelihood) = found(), found("generator")
    gan, logs, both = found(likelihood_weight=0.5, mismatch_weight=1.0)
    assert_close(both, {name: plain[name] + 0.5 * likelihood[name] for name in plain}, rtol=1e-3, atol=1e-5)
    others = gan.generator.encode([batch.episodes[row - 1].instruction.text for row in range(5)])
    verdicts = gan.discriminator(gan.prompts(batch.items, batch.scenes), others).sigmoid()
    assert_close(logs["mismatch_loss"], -(1 - verdicts).log().mean())
    with pytest.raises(InputError, match="batch_size must be at least 2"):
        gan.objective(batch[:1], "discriminator")


def test_both_networks_learn(make_gan, make_data):
    steps = {"generator_steps": 20, "discriminator_steps": 20, "adversarial_steps": 0}
    gan, record = (
        make_gan(stirred=False, lora_rank=0, generator_lr=3e-3, gradient_checkpointing=False, **steps),
        Record(),
    )
    make_trainer(callbacks=[record]).fit(gan, make_data(batch_size=8))
    assert record.logged[19]["train/loss"] < record.logged[0]["train/loss"] / 2
    assert sum(logged["train/discriminator_loss"] for logged in record.logged[-5:]) / 5 < math.log(
        2
    )  # chance is twice this


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lora_rank": 0, "quantization": "nf4"}, "needs quantization=null"),
        ({"quantization": "int8"}, "nf4 or null"),
        ({"temperature": 0}, "above 0"),
        ({"warmup": 100}, "a share of each stage"),
        (dict.fromkeys(ADVERSARIAL_ONLY, 0), "all be 0"),
        ({"generator": "/no/such/model"}, "no folder /no/such/model"),
    ],
)
def test_bad_settings_are_refused(make_gan, settings, message):
    with pytest.raises(InputError, match=message):
        make_gan(stirred=False, **settings)


@pytest.mark.parametrize(
    ("settings", "precision", "message"),
    [
        ({}, "bf16-true", "rotary tables"),
        ({"base_dtype": "float16"}, "32-true", "16-mixed"),
        ({"metrics": ["cider", "meteor"]}, "32-true", "METEOR needs Java"),
        ({"metrics": ["bleu"]}, "32-true", "cider picks the best"),
        ({"discriminator": "/no/such/model"}, "32-true", "no folder /no/such/model"),
        (
            {"scratch_layers": 1},
            "32-true",
            "scratch_layers is 1, but it does nothing without a network that is from-scratch",
        ),
        ({"vocabulary_size": 300}, "32-true", "vocabulary_size is 300, but it does nothing without generator="),
        ({"lora_rank": 0, "lora_alpha": 1.0}, "32-true", "lora_alpha is 1.0, but it does nothing without"),
        (
            {"generator": "from-scratch", "discriminator": "from-scratch"},
            "32-true",
            "lora_rank is 4, but it does nothing",
        ),
        ({"cue_gain": 6.0}, "32-true", "cue_gain is 6.0, but it does nothing without turns"),
    ],
)
def test_what_would_fail_later_fails_before_the_first_step(
    make_gan, make_data, settings, precision, message, monkeypatch
):
    monkeypatch.setenv("PATH", "")
    trainer = make_trainer(precision=precision)
    with pytest.raises(InputError, match=message):
        trainer.fit(make_gan(stirred=False, **settings), make_data())
    assert trainer.global_step == 0


def test_lists_that_miss_a_validation_house_fail_before_the_first_step(make_gan, make_data, demo_root, tmp_path):
    unseen, file = make_data().items("val_unseen")[0].scan, json.loads((demo_root / "object_lists.json").read_text())
    file["lists"] = {key: views for key, views in file["lists"].items() if not key.startswith(unseen)}
    (tmp_path / "lists.json").write_text(json.dumps(file))
    trainer = make_trainer(limit_val_batches=1)
    with pytest.raises(InputError, match=f"do not cover house {unseen}"):
        trainer.fit(make_gan(stirred=False), make_data(object_lists=tmp_path / "lists.json"))
    assert trainer.global_step == 0


def test_running_out_of_memory_says_what_to_change(make_gan, batch):
    gan = make_gan(max_tokens=2**48)
    with pytest.raises(InputError, match=r"Halve data\.batch_size"):
        gan.objective(batch, "adversarial")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("dtype", "precision"), [("float16", "16-mixed"), ("bfloat16", "bf16-mixed")])
def test_all_stages_train_on_a_gpu(make_gan, make_data, tiny_llama, dtype, precision):
    gan, record = (
        make_gan(discriminator=tiny_llama, quantization="nf4", base_dtype=dtype, adversarial_steps=16),
        Record(),
    )
    trainer = make_trainer(callbacks=[record], accelerator="cuda", devices=1, precision=precision, limit_val_batches=1)
    trainer.fit(gan, make_data())
    assert any(networks(names) == {"generator", "discriminator"} for names in record.changed)
    assert all(weight.isfinite().all() for weight in gan.state_dict().values())
