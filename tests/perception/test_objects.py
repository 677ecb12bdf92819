import re
from dataclasses import replace

import pytest
import torch
import transformers as hf

from tests.perception.painted import on_pictures, vlnkit
from tests.perception.test_features import CPU, pictures, views_of
from tests.perception.tiny import LABELS
from tests.world.drawn import save_lines
from vlnkit import InputError
from vlnkit.files import ObjectLists
from vlnkit.perception.answers import Answer
from vlnkit.perception.image_objects import load_labeller
from vlnkit.perception.presets import LABELLERS, LabellerChoice

REQUEST = (
    "Give me a list of objects that appear in the given image. Ignore the general environmental objects such as walls, "
    "floors or rooftops. Please only answer with a list of objects, and separate each object by a comma."
)
AROUND = "<fake_token_around_image>"
# As each model's documentation has it, with a run of image tokens shown as one.
FORMATS = {
    "llava-1.5": ("llava", f"<s>USER: <image>\n{REQUEST} ASSISTANT:"),
    "llava-1.6": ("llava_next", f"<s>[INST] <image>\n{REQUEST} [/INST]"),
    "blip-2": ("blip2", f"<image><s>Question: {REQUEST} Answer:"),
    "idefics": ("idefics", f"<s>User: {REQUEST}{AROUND}<image>{AROUND}<end_of_utterance>\nAssistant:"),
}


@pytest.fixture(autouse=True)
def in_float32(monkeypatch):
    monkeypatch.setattr("vlnkit.perception.image_text.fastest_dtype", lambda device: torch.float32)


def labeller(preset, tiny_model, **settings):
    return load_labeller(replace(LABELLERS[preset], name=tiny_model(FORMATS[preset][0])), CPU, max_tokens=5, **settings)


def prompt_of(model, views):
    return re.sub("(<image>)+", "<image>", model.processor.tokenizer.decode(model.inputs(views)["input_ids"][-1]))


@pytest.mark.parametrize("preset", FORMATS)
def test_presets_ask_in_their_documented_format_and_batches_change_nothing(home, tiny_model, preset):
    model, views = labeller(preset, tiny_model), views_of(home, "hall")[::9]
    assert prompt_of(model, views) == FORMATS[preset][1]
    answers = model(views)
    assert answers == [model(view[None])[0] for view in views]
    assert len({answer.text for answer in answers}) > 1  # the picture matters
    assert not any("Ignore the general" in answer.text for answer in answers)


@pytest.mark.parametrize("preset", FORMATS)
def test_presets_run_in_four_bits(home, tiny_model, preset):
    model = labeller(preset, tiny_model, four_bit=True)
    assert "Linear4bit" in {type(layer).__name__ for layer in model.model.modules()}
    assert [bool(answer.text) for answer in model(views_of(home, "hall")[:2])] == [True, True]


def test_another_model_is_asked_through_its_chat_template(home, tiny_model, tmp_path):
    with pytest.raises(InputError, match=r"no chat template.*--template"):
        load_labeller(LabellerChoice(tiny_model("llava")), CPU)
    model = labeller("llava-1.5", tiny_model)
    model.processor.chat_template = "{{ bos_token }}<image> Q: {{ messages[0].content[1].text }} A:"
    for part in (model.model, model.processor):
        part.save_pretrained(tmp_path / "chat")
    chatting = load_labeller(LabellerChoice(str(tmp_path / "chat")), CPU)
    assert prompt_of(chatting, views_of(home, "hall")[:2]) == f"<s><image> Q: {REQUEST} A:"


def test_a_model_never_answers_without_seeing_the_image(home, tiny_model):
    model = labeller("blip-2", tiny_model)
    model.processor.num_query_tokens = None  # as in copies saved by older versions of transformers
    with pytest.raises(InputError, match="no place for the image"):
        model(views_of(home, "hall")[:1])


def test_an_answer_without_an_end_is_marked_as_cut_off(home, tiny_model):
    model = labeller("llava-1.5", tiny_model)
    tokenizer = model.processor.tokenizer
    written = tokenizer(["a, b</s>", "a, b, ch"], add_special_tokens=False, padding=True, return_tensors="pt").input_ids
    model.model.generate = lambda input_ids, **_: torch.cat([input_ids, written], dim=1)
    assert model(views_of(home, "hall")[:2]) == [Answer("a, b"), Answer("a, b, ch", cut_off=True)]


def test_a_detector_keeps_each_classs_best_confidence(home, tiny_model):
    folder, view = tiny_model("detr"), views_of(home, "hall")[:1]
    inputs = hf.AutoImageProcessor.from_pretrained(folder)(pictures(view), return_tensors="pt")
    best, classes = hf.DetrForObjectDetection.from_pretrained(folder)(**inputs).logits[0].softmax(-1)[:, :-1].max(-1)
    expected = {LABELS[label]: best[classes == label].max().item() for label in classes[best > 0.05].tolist()}
    expected.pop("N/A", None)
    assert expected
    assert load_labeller(LabellerChoice(folder), CPU)(view)[0].scores == pytest.approx(expected, abs=1e-3)


def test_a_segmenter_keeps_each_classs_share_of_the_pixels(home, tiny_model):
    folder, view = tiny_model("mask2former"), views_of(home, "hall")[:1]
    processor, model = hf.AutoImageProcessor.from_pretrained(folder), hf.Mask2FormerForUniversalSegmentation
    outputs = model.from_pretrained(folder)(**processor(pictures(view), return_tensors="pt"))
    [classes] = processor.post_process_semantic_segmentation(outputs)
    expected = {LABELS[label]: (classes == label).float().mean().item() for label in classes.unique().tolist()}
    assert load_labeller(LabellerChoice(folder), CPU)(view)[0].scores == pytest.approx(expected, abs=1e-3)


def test_the_command_keeps_raw_answers_that_give_the_same_lists(home, tiny_model, monkeypatch, capsys):
    monkeypatch.setitem(LABELLERS, "llava-1.5", replace(LABELLERS["llava-1.5"], name=tiny_model("llava")))
    on_pictures("objects", home, "--model", "llava-1.5", "--max-tokens", 8, "--out", home / "lists.json")
    assert "Positive pairs" in capsys.readouterr().out
    assert REQUEST in ObjectLists.from_file(home / "lists.json").source["prompt"]
    assert (home / "lists.answers.jsonl").read_text().count('"text"') == 3 * 36
    vlnkit("objects", home / "lists.answers.jsonl", "--out", home / "again.json")
    assert (home / "again.json").read_text() == (home / "lists.json").read_text()


def test_raw_answers_are_parsed_again_with_other_settings(tmp_path, capsys):
    answers = [{"scores": {"door, double door": 0.9, "wall": 0.9, "chairs": 0.5}}] * 27 + [{}] * 9
    header = {"format_version": 1, "source": {"kind": "detector"}}
    raw = save_lines(tmp_path / "raw.jsonl", [header, {"key": "flat_a", "answers": answers}])

    def names(*options):
        vlnkit("objects", raw, "--out", tmp_path / "lists.json", *options)
        return ObjectLists.from_file(tmp_path / "lists.json").names("flat", "a", 0)

    assert names() == ["door"]
    printed = capsys.readouterr()
    assert "Empty lists: 25.0%" in printed.out and "Positive pairs: 55.7%" in printed.out  # 351 of 630
    assert "'door' is in 75% of the views" in printed.err
    assert names("--threshold", 0.4, "--drop", "Doors") == ["chair"]
    raw.write_text(raw.read_text()[:-30])
    with pytest.raises(SystemExit, match="1"):
        names()
    assert "raw.jsonl: line 2 is not a valid" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("clip", {}, "is neither"),
        ("detr", {"four_bit": True}, "do not apply"),
        ("detr", {"max_tokens": 5}, "do not apply"),
    ],
)
def test_the_wrong_kind_of_model_is_refused(tiny_model, model, settings, message):
    with pytest.raises(InputError, match=message):
        load_labeller(LabellerChoice(tiny_model(model)), CPU, **settings)
