import json
import math
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from tests.speaker.runs import make_trainer
from vlnkit import InputError, InstructionGAN, R2RDataModule, REVERIEDataModule, SOONDataModule
from vlnkit.files.annotations import write_items
from vlnkit.speaker import Decoding
from vlnkit.speaker.gumbel import gumbel_noise, straight_through
from vlnkit.speaker.reader import spoken
from vlnkit.world import Instruction


@pytest.fixture(scope="module")
def gan(make_gan):
    return make_gan()


def texts(items):
    return [item.references for item in items]


def test_gumbel_noise_samples_the_softmax():
    torch.manual_seed(0)
    chances = torch.tensor([0.6, 0.3, 0.1])
    drawn = (chances.log() + gumbel_noise((40_000, 3))).argmax(dim=1)
    assert_close(drawn.bincount() / 40_000, chances, atol=0.01, rtol=0)


def test_straight_through_is_one_hot_in_fp32_with_the_softmaxs_gradient():
    logits = torch.zeros(2, dtype=torch.bfloat16, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        one_hot = straight_through(logits, torch.tensor([math.log(3) / 2, 0]), torch.tensor(0), temperature=0.5)
    assert (one_hot.tolist(), one_hot.dtype) == ([1, 0], torch.float32)
    one_hot[0].backward()
    assert logits.grad.tolist() == [0.375, -0.375]  # p (1 - p) / temperature, at p = 3/4


def test_surprisal_equals_transformers_own_loss_on_each_unpadded_row(make_gan, batch):
    gan = make_gan(max_tokens=64)
    generator, prompts = gan.generator, gan.prompts(batch.items, batch.scenes)
    sentences = [episode.instruction.text for episode in batch.episodes]
    expected = []
    for prompt, sentence in zip(prompts, sentences, strict=True):
        ids = torch.tensor([*generator.tokenizer.encode(sentence, add_special_tokens=False), generator.end])
        words = torch.tensor([*generator.tokenizer.encode(prompt.text, add_special_tokens=False), 0])  # 0 is BOS
        head = torch.cat(
            [generator.projection(*map(torch.tensor, (prompt.views, prompt.cues))), generator.words(words)]
        )
        labels = torch.cat([torch.full((len(head),), -100), ids])
        output = generator.model(inputs_embeds=torch.cat([head, generator.words(ids)])[None], labels=labels[None])
        expected.append(output.loss * len(ids))
    tokens = generator.encode(sentences)
    assert_close(generator.surprisal(prompts, tokens), torch.stack(expected))
    assert len(generator(prompts, tokens)) == spoken(tokens, generator.end).sum() < tokens.numel()


def test_text_is_put_on_one_line_and_cut_without_an_end(gan):
    tokens = gan.generator.encode([" go\r\nto  the ", "go " * 30])
    assert gan.generator.decode(tokens)[0] == "go to the"
    assert tokens.shape == (2, 12)
    assert (tokens == gan.generator.end).any(dim=1).tolist() == [True, False]


def test_the_parallel_pass_chooses_the_tokens_that_were_sampled_with_the_cache(gan, batch):
    generator, prompts = gan.generator, gan.prompts(batch.items, batch.scenes)
    torch.manual_seed(0)
    noise = gan.draw_noise(batch)
    noise[0, 3, generator.end] = noise[1, 0, generator.end] = 100
    tokens = generator.sample(prompts, noise)
    mask = spoken(tokens, generator.end)
    assert mask.sum(dim=1)[:3].tolist() == [4, 1, 12]
    assert (generator(prompts, tokens) + noise[mask]).argmax(dim=1).equal(tokens[mask])
    assert generator.model.training


def test_greedy_text_is_transformers_own_though_finished_rows_are_dropped(make_gan, batch):
    gan = make_gan(max_tokens=30)
    generator, prompts, sizes = gan.generator, gan.prompts(batch.items, batch.scenes), []
    # The end wins wherever a third of the vocabulary would have, so rows finish at different times.
    head = generator.model.get_output_embeddings()

    def end_often(_, __, logits):
        sizes.append(logits.shape[:2].numel())
        ends = logits.argmax(dim=-1, keepdim=True) % 3 == 0
        return logits + 100 * ends * (torch.arange(logits.shape[-1]) == generator.end)

    head.register_forward_hook(end_often)
    ours = generator.sample(prompts, torch.zeros(5, 30, generator.words.num_embeddings))
    assert sizes[0] == 5 > sizes[-1]
    table, heads = generator.eval().embed_prompts(prompts)
    for row, rows in zip(ours, heads, strict=True):
        (theirs,) = generator.model.generate(inputs_embeds=table[rows][None], max_new_tokens=30)
        assert row[: len(theirs)].equal(theirs)


def test_sampled_tokens_follow_the_tempered_softmax_within_top_p():
    torch.manual_seed(0)
    logits = torch.tensor([0.0, 0.16, 0.01, 0.25]).log()  # their roots are 0, 0.4, 0.1 and 0.5
    words, rows = torch.tensor([0, 63, 64, 149]), torch.zeros(40_000, dtype=torch.long)
    logits = torch.full((150,), -torch.inf).index_copy(0, words, logits)[None]
    for top_p, expected in [(1.0, [0, 0.4, 0.1, 0.5]), (0.8, [0, 4 / 9, 0, 5 / 9])]:
        drawn = Decoding(sample=True, sampling_temperature=2.0, top_p=top_p).draw(logits, 1 - torch.rand(40_000), rows)
        assert_close(drawn.bincount()[words] / 40_000, torch.tensor(expected), atol=0.01, rtol=0)


def test_groups_of_rows_give_the_results_of_one_batch(gan, batch, monkeypatch):
    prompts, tokens = gan.prompts(batch.items, batch.scenes), gan.generator.encode(["go " * n for n in (9, 1, 5, 2, 7)])
    whole = gan.generator(prompts, tokens), gan.discriminator(prompts, tokens)
    monkeypatch.setattr("vlnkit.speaker.reader.POSITIONS_IN_A_GROUP", 30)
    monkeypatch.setattr("vlnkit.speaker.reader.NUMBERS_IN_A_GROUP", 0)
    assert len([*gan.generator.join(prompts, gan.generator.words(tokens), [5] * 5)]) > 1
    assert_close((gan.generator(prompts, tokens), gan.discriminator(prompts, tokens)), whole, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("beams", [1, 3])
def test_text_is_the_same_at_any_batch_size(gan, batch, beams):
    alone = [gan.speak([item], batch.scenes, beams=beams)[0] for item in batch.items]
    assert texts(gan.speak(batch.items, batch.scenes, beams=beams)) == texts(alone)
    assert len({item.references[0] for item in alone}) > 1


def test_sampling_and_beams_give_several_instructions_for_each_path(gan, batch):
    def speak(**decoding):
        torch.manual_seed(0)
        return texts(gan.speak(batch.items, batch.scenes, **decoding))

    sampled = speak(sample=True, instructions_per_path=3)
    assert [len(set(several)) for several in sampled] == [3] * 5
    assert sampled == speak(sample=True, instructions_per_path=3)
    assert speak(sample=True, top_p=1e-6, instructions_per_path=2) == [best * 2 for best in speak()]
    assert [several[:1] for several in speak(beams=3, instructions_per_path=2)] == speak(beams=3)
    with pytest.raises(InputError, match="need as many beams"):
        speak(instructions_per_path=2)


def test_a_bases_own_decoding_defaults_are_ignored(make_gan, gan, tiny_llama, batch, tmp_path):
    for file in tiny_llama.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    (tmp_path / "generation_config.json").write_text(json.dumps({"do_sample": True, "repetition_penalty": 9.0}))
    assert make_gan(generator=tmp_path).speak(batch.items, batch.scenes) == gan.speak(batch.items, batch.scenes)


def test_no_instruction_is_empty_even_where_the_end_is_likeliest(make_gan, batch):
    gan = make_gan()
    eager = torch.nn.functional.one_hot(torch.tensor(gan.generator.end), gan.generator.words.num_embeddings) * 100
    gan.generator.model.get_output_embeddings().register_forward_hook(lambda _, __, logits: logits + eager)
    assert all(
        item.references[0] in map(str.strip, gan.generator.token_texts) for item in gan.speak(batch.items, batch.scenes)
    )
    assert all(item.references[0] for item in gan.speak(batch.items, batch.scenes))


def test_the_label_is_an_input_and_the_references_never_are(make_gan, batch):
    class Nosy(InstructionGAN):
        def build_prompt(self, item, scenes):
            prompt = super().build_prompt(item, scenes)
            return replace(prompt, text=prompt.text + " ".join(item.references))

    gan, items = make_gan(cls=Nosy), batch.items
    written = texts(gan.speak(items, batch.scenes))
    for instructions in [(), (Instruction("Something else."),)]:
        assert texts(gan.speak([replace(item, instructions=instructions) for item in items], batch.scenes)) == written
    relabelled = [replace(item, target=replace(item.target, name="zebra")) for item in items]
    assert texts(gan.speak(relabelled, batch.scenes)) != written


@pytest.mark.parametrize("task", [R2RDataModule, REVERIEDataModule, SOONDataModule])
def test_paths_without_instructions_become_training_data(make_gan, make_data, task, tmp_path):
    items = make_data(task).items("train")
    write_items(tmp_path / "paths.json", [replace(item, instructions=()) for item in items])
    data = make_data(task, predict_split=str(tmp_path / "paths.json"))
    unused = {"discriminator": "/no/such/model", "discriminator_steps": 0, "adversarial_steps": 0}
    gan = make_gan(stirred=False, **unused, turns=True, sample=True, instructions_per_path=2)
    predictions = [each for several in make_trainer().predict(gan, data) for each in several]
    gan.write_predictions(tmp_path / "spoken.json", predictions, data)
    read = data.batch(str(tmp_path / "spoken.json"))
    assert [(item.id, item.path, item.target) for item in read.items[::2]] == [(i.id, i.path, i.target) for i in items]
    assert {item.id: item.references for item in read.items} == dict(predictions)
    assert gan.discriminator is None
    assert gan.predict_step(read[:0]) == []


def test_a_bare_path_is_described_as_its_item_would_be(gan, batch):
    item = batch.items[0]
    text = gan.describe(item.path, batch.scenes, item.scan, item.heading, item.target.name)
    assert [text] == gan.speak([item], batch.scenes)[0].references
    with pytest.raises(InputError, match="no edge joins"):
        gan.describe(item.path[::2], batch.scenes, item.scan)


def test_cuts_are_reported(gan, batch, capsys):
    gan.study_text([replace(batch.items[0], instructions=(Instruction("go"), Instruction("go " * 12)))], batch.scenes)
    assert "1 of 2 training instructions are cut at max_tokens=12" in capsys.readouterr().err
    with pytest.warns(UserWarning, match="cut off at max_tokens=12"):
        gan.speak(batch.items, batch.scenes)
