"""What the paper's bases need on first contact."""

import io
import json
import os
import shutil

import pytest
import sentencepiece
from huggingface_hub.errors import GatedRepoError
from transformers import AutoModelForCausalLM

from tests.speaker.runs import make_trainer
from vlnkit import InputError, InstructionGAN
from vlnkit.speaker import bases
from vlnkit.utils.hugging_face import load_pretrained

TEXTS = ["Go to the kitchen and bring me the kettle.", "Walk past the sofa, then turn left."]


@pytest.fixture
def open_llama(tiny_llama, tmp_path):
    """A base whose only tokenizer is a SentencePiece file, as OpenLLaMA's is."""
    folder = shutil.copytree(tiny_llama, tmp_path / "open_llama")
    (folder / "tokenizer.json").unlink()
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "LlamaTokenizer"}))
    options = {"vocab_size": 300, "model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"}
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS * 20), model_writer=model, num_threads=1, minloglevel=2, **options
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return folder


def test_a_sentencepiece_tokenizer_gives_its_own_ids_and_its_model_trains(open_llama, make_gan, make_data):
    gan = make_gan(stirred=False, discriminator=open_llama, generator_steps=0, adversarial_steps=1)
    make_trainer().fit(gan, make_data(batch_size=2))
    expected = sentencepiece.SentencePieceProcessor(str(open_llama / "tokenizer.model")).encode(TEXTS)
    assert gan.discriminator.tokenizer(TEXTS, add_special_tokens=False)["input_ids"] == expected
    assert gan.global_step == 3


@pytest.mark.parametrize(("content", "cause"), [(b"version of Git LFS", "SentencePiece file"), (None, "no vocabulary")])
def test_a_bad_tokenizer_fails_with_its_cause_before_any_weights(open_llama, make_gan, monkeypatch, content, cause):
    (open_llama / "tokenizer.model").unlink()
    if content:
        (open_llama / "tokenizer.model").write_bytes(content)
    monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", lambda *_, **__: pytest.fail("Weights came first."))
    with pytest.raises(InputError, match=cause) as refusal:
        make_gan(discriminator=open_llama)
    assert "tiktoken" not in str(refusal.value) and "licence" not in str(refusal.value)


def test_a_trained_speaker_runs_without_its_discriminators_base(open_llama, make_gan, batch, tmp_path):
    gan = make_gan(discriminator=open_llama)
    gan.save(tmp_path / "speaker.ckpt")
    shutil.rmtree(open_llama)
    loaded = InstructionGAN.load_from_checkpoint(tmp_path / "speaker.ckpt")
    assert loaded.speak(batch.items, batch.scenes) == gan.speak(batch.items, batch.scenes)


def test_a_discriminator_is_checked_against_its_base_when_it_is_built(make_gan, other_llama, tiny_llama, tmp_path):
    base = shutil.copytree(other_llama, tmp_path / "base")
    make_gan(discriminator=base).save(tmp_path / "speaker.ckpt")
    shutil.copy(tiny_llama / "tokenizer.json", base)
    loaded = InstructionGAN.load_from_checkpoint(tmp_path / "speaker.ckpt")
    with pytest.raises(InputError, match="discriminator's tokenizer is not"):
        loaded.require_discriminator()


def test_only_a_gated_model_is_blamed_on_its_licence_and_nothing_is_fetched_twice(monkeypatch):
    class Gated:
        @staticmethod
        def from_pretrained(name, **options):
            assert os.environ["DISABLE_SAFETENSORS_CONVERSION"] == "1"
            raise OSError("Cannot access it.") from GatedRepoError.__new__(GatedRepoError)

    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    with pytest.raises(InputError, match=r"Accept its licence at https://huggingface\.co/someone/model"):
        load_pretrained(Gated, "someone/model")


@pytest.mark.parametrize(
    ("variables", "rank"), [({}, 0), ({"SLURM_LOCALID": "3"}, 3), ({"SLURM_LOCALID": "0", "LOCAL_RANK": "2"}, 2)]
)
def test_each_process_finds_its_own_gpu_under_srun_and_torchrun(monkeypatch, variables, rank):
    monkeypatch.setattr(os, "environ", variables)
    assert bases.local_rank() == rank
