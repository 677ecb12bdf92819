from types import SimpleNamespace

import pytest
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from torch.testing import assert_close
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

from tests.speaker.runs import gradients
from vlnkit.demo import write_tiny_llama
from vlnkit.speaker import Discriminator, Generator


def gpt2(tokenizer):
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "bos_token_id": None, "eos_token_id": None}
    return GPT2LMHeadModel(GPT2Config(vocab_size=len(tokenizer), **sizes))


def bridged(speaking, judging):
    """Give a discriminator's vector for one of the generator's tokens, and its own mean vector for some tokens."""
    generator = Generator(gpt2(speaking), speaking, 4, 8)
    discriminator = Discriminator(gpt2(judging).base_model, judging, 4, generator)
    return SimpleNamespace(
        read=lambda token: discriminator.embed(torch.tensor([[speaking.get_vocab()[token]]]))[0, 0],
        own=lambda *tokens: discriminator.words.weight[[judging.get_vocab()[token] for token in tokens]].mean(dim=0),
    )


def sentencepiece(*pieces):
    """Make a tokenizer that, like Llama-2's and OpenLLaMA's, puts a space before a text and strips it again."""
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in ("<unk>", *pieces)], unk_id=0))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>")


def test_the_bridge_joins_vocabularies_of_equal_size_by_text_not_by_id():
    speaking = sentencepiece("</s>", "▁", "\n", "▁a", "▁walk", "ing", "▁ing", "▁bedroom", "x")
    judging = sentencepiece("room", "▁ing", "ing", "▁walk", "▁bed", "▁a", "\n", "▁", "</s>")
    assert len(speaking) == len(judging)
    bridge = bridged(speaking, judging)
    for token in ("▁walk", "ing", "▁ing", "</s>"):
        assert_close(bridge.read(token), bridge.own(token))
    assert_close(bridge.read("▁bedroom"), bridge.own("▁bed", "room"))


def test_the_bridge_from_smollm2_to_distilgpt2():
    try:
        names = ("HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2")
        speaking, judging = (AutoTokenizer.from_pretrained(name, local_files_only=True) for name in names)
    except (OSError, ValueError):
        pytest.skip("needs both tokenizers in the Hugging Face cache")
    assert speaking.get_vocab()["Ġbathroom"] != judging.get_vocab()["Ġbathroom"]
    bridge = bridged(speaking, judging)
    for token in ("Ġbathroom", "Go", "ing", "."):
        assert_close(bridge.read(token), bridge.own(token))
    assert_close(bridge.read("<|im_end|>"), bridge.own("<|endoftext|>"))
    assert_close(bridge.read("Ġnumpy"), bridge.own("Ġn", "umpy"))


def test_padding_and_tokens_after_the_end_do_not_change_the_verdict(make_gan, batch):
    gan = make_gan()
    prompts, tokens = gan.prompts(batch.items[:2], batch.scenes), gan.generator.encode(["go left", "go to the room"])
    verdict = gan.discriminator(prompts, tokens)
    babble = torch.cat([tokens, torch.tensor([[40, 50, 60]] * 2)], dim=1)
    assert_close(gan.discriminator(prompts, babble), verdict)
    assert_close(gan.discriminator(prompts[:1], gan.generator.encode(["go left"])), verdict[:1])
    assert (gan.discriminator(prompts[::-1], tokens) - verdict).abs().min() > 1e-3
    assert (gan.discriminator(prompts, tokens.flip(0)) - verdict).abs().min() > 1e-3


def test_a_fake_looks_exactly_like_the_same_text_given_as_real(make_gan, batch):
    gan = make_gan()
    prompts, noise = gan.prompts(batch.items, batch.scenes), gan.draw_noise(batch)
    tokens = gan.generator.encode(["go left", "go to the room", "go", "go on", "go " * 20])
    relaxed = gan.discriminator.embed(tokens, gan.generator.relax(prompts, tokens, noise, 1.0))
    assert relaxed.requires_grad
    assert relaxed.equal(gan.discriminator.embed(tokens))


@pytest.mark.parametrize("quantization", [None, "nf4"])
def test_a_shared_base_is_held_once_and_gives_the_gradients_of_two_copies(
    make_gan, tiny_llama, batch, tmp_path, quantization
):
    for file in tiny_llama.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    shared = make_gan(discriminator=tiny_llama, quantization=quantization)
    copies = make_gan(discriminator=tmp_path, quantization=quantization, gradient_checkpointing=False)
    copies.load_state_dict(shared.state_dict())
    for gan in (shared, copies):
        torch.manual_seed(1)
        gan.objective(batch, "adversarial")[0].backward()
    assert_close(gradients(shared), gradients(copies))
    assert gradients(shared).keys() == shared.state_dict().keys()

    def places(network):
        return {weight.data_ptr() for weight in network.parameters() if not weight.requires_grad}

    assert places(shared.discriminator) < places(shared.generator)
    assert places(copies.discriminator).isdisjoint(places(copies.generator))


def test_any_causal_model_can_play_either_part(make_gan, tiny_llama, batch, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(write_tiny_llama(tmp_path / "words", ["go up"]))
    gpt2(tokenizer).save_pretrained(tmp_path / "gpt2")
    tokenizer.save_pretrained(tmp_path / "gpt2")
    for generator, discriminator in [(tmp_path / "gpt2", tiny_llama), (tiny_llama, tmp_path / "gpt2")]:
        gan = make_gan(generator=generator, discriminator=discriminator)
        gan.objective(batch, "adversarial")[0].backward()
        assert gradients(gan).keys() == gan.state_dict().keys()
