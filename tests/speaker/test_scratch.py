from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from tests.speaker.runs import make_trainer
from tests.speaker.test_checkpoints import fit
from vlnkit import InputError, InstructionGAN
from vlnkit.speaker.scratch import build_tokenizer, learn_merges
from vlnkit.world import Instruction

SMALL = {"feature_size": 16, "scratch_width": 32, "scratch_layers": 1, "vocabulary_size": 400, "max_tokens": 12}
RUN = {"generator_steps": 2, "discriminator_steps": 1, "adversarial_steps": 1, "feature_dropout": 0.2, "decay": True}
RUN["optimizer"] = "muon"


def make(generator="from-scratch", discriminator="from-scratch", **settings):
    torch.manual_seed(0)
    return InstructionGAN(generator, discriminator, **SMALL | RUN | {"copy_label": True, "candidates": 3} | settings)


@pytest.fixture(scope="module")
def trained(make_data, tmp_path_factory):
    gan, folder = make(), tmp_path_factory.mktemp("scratch")
    fit(gan, make_data(), folder)
    return gan, folder


def test_the_commonest_pairs_merge_first_and_any_text_can_still_be_written():
    merges = learn_merges(["Ab ab ab c"], 258 + 2)
    assert merges == ["a b", "Ġ ab"]
    tokenizer = build_tokenizer(merges)
    assert tokenizer.tokenize("AB c") == ["Ġab", "Ġ", "c"]
    assert tokenizer.decode(tokenizer.encode("Décor")) == " décor"


def test_the_vocabulary_comes_from_the_training_split_alone(make_data):
    data, gan = make_data(), make(vocabulary_size=2000)
    for split, word in (("train", "quokka"), ("val_unseen", "zyzzyva")):
        data.items(split)[0] = replace(data.items(split)[0], instructions=(Instruction(f"{word} " * 50),))
    make_trainer(max_steps=1, limit_val_batches=1).fit(gan, data)
    assert gan.generator.tokenizer.tokenize("quokka") == ["Ġquokka"]
    assert len(gan.generator.tokenizer.tokenize("zyzzyva")) > 3


def test_a_run_resumes_exactly(trained, make_data, tmp_path):
    fit(make(), make_data(), tmp_path, max_steps=1)
    resumed = make()
    fit(resumed, make_data(), tmp_path, tmp_path / "last.ckpt")
    assert_close(resumed.state_dict(), trained[0].state_dict(), rtol=0, atol=0)


def test_checkpoints_and_folders_carry_the_vocabulary(trained, batch, tmp_path):
    gan, folder = trained
    gan.save_pretrained(tmp_path / "folder")
    started = make(merges=["x y"])
    started.require_discriminator()
    started.load_weights(folder / "last.ckpt")
    loaded = InstructionGAN.load_from_checkpoint(folder / "last.ckpt")
    for other in (started, loaded, InstructionGAN.from_pretrained(tmp_path / "folder")):
        assert other.speak(batch.items, batch.scenes) == gan.speak(batch.items, batch.scenes)
        assert other.generator.phrases == gan.generator.phrases != {}
        assert other.generator.tokenizer.get_vocab() == gan.generator.tokenizer.get_vocab()
    for other in (started, loaded):
        assert other.judge(batch.items, batch.scenes) == gan.judge(batch.items, batch.scenes)


def test_consensus_weighs_the_label_and_not_its_mark(batch, monkeypatch):
    gan, item = make(), batch.items[0]
    monkeypatch.setattr(gan.generator, "decode", lambda _: ["go", "dust @", "wash @"])
    assert gan.speak([item], batch.scenes)[0].references == [f"dust {item.target.name}"]


def test_the_gain_multiplies_the_cues_alone(batch):
    plain, loud = (make(turns=True, cue_gain=gain).prompts(batch.items, batch.scenes)[0] for gain in (1.0, 6.0))
    assert (loud.cues[:, 0] ** 2 + loud.cues[:, 1] ** 2).tolist() == pytest.approx([36] * len(plain.cues))
    assert (loud.views == plain.views).all()


def test_mirrored_episodes_are_refused(make_data):
    with pytest.raises(InputError, match="Only the follower"):
        make_trainer(max_steps=1).fit(make(), make_data(mirror=True))


def test_dropout_acts_in_training_alone(batch):
    def twice(gan):
        return [gan.objective(batch, "generator")[0].item() for _ in range(2)]

    for dropped in ({"scratch_dropout": 0.0}, {"feature_dropout": 0.0}):
        assert len(set(twice(make(**dropped)))) == 2
    assert len(set(twice(make().eval()))) == 1


def test_a_verdict_is_given_for_each_instruction(trained, batch):
    gan, (first, second) = trained[0], batch.items[:2]
    said = [Instruction(f"Clean the {first.target.name}"), Instruction("Go")]
    items = [replace(first, instructions=tuple(said)), replace(second, instructions=()), second]
    verdicts = gan.judge(items, batch.scenes)
    assert [len(each) for each in verdicts] == [2, 0, len(second.references)]
    alone = gan.eval().discriminator(gan.prompts([first], batch.scenes), gan.generator.encode(["Clean the @"]))
    assert verdicts[0][0] == pytest.approx(alone.sigmoid().item(), abs=1e-6)
    with pytest.raises(InputError, match="no discriminator"):
        make().judge(items, batch.scenes)


def test_a_label_that_training_never_saw_is_spoken(batch):
    gan = make(max_tokens=1, candidates=1)
    mark = torch.tensor(gan.generator.tokenizer.convert_tokens_to_ids("@"))
    eager = torch.nn.functional.one_hot(mark, SMALL["vocabulary_size"]) * 100
    gan.generator.model.get_output_embeddings().register_forward_hook(lambda _, __, logits: logits + eager)
    item = batch.items[0]
    assert gan.describe(item.path, batch.scenes, item.scan, target="hurdy-gurdy") == "hurdy-gurdy"


def test_either_network_may_be_pretrained_instead(make_data, tiny_llama):
    for bases in ((tiny_llama, "from-scratch"), ("from-scratch", tiny_llama)):
        gan = make(
            *bases, quantization=None, lora_rank=2, generator_steps=0, discriminator_steps=0, vocabulary_size=1024
        )
        make_trainer().fit(gan, make_data())
        assert all(weight.grad is not None for weight in gan.parameters() if weight.requires_grad)
        assert (gan.discriminator.bridge is None) == (bases[1] == "from-scratch")


def test_weights_of_the_other_kind_are_refused(trained, make_gan):
    with pytest.raises(InputError, match="generator is from-scratch"):
        make_gan(stirred=False).load_weights(trained[1] / "last.ckpt")


@pytest.mark.parametrize("settings", [{"scratch_width": 48}, {"vocabulary_size": 100}, {"feature_dropout": 1.0}])
def test_bad_sizes_are_refused(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        make(**settings)
