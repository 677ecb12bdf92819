"""The speaker and augmentation on the newer tasks and on a user's own, and the mark of held-out data."""

import gc
import shutil
from dataclasses import replace

import pytest
import torch

from tests.agent.small import quiet_trainer, small_agent
from tests.world.drawn import load, save
from vlnkit import InputError, InstructionGAN, MultiTaskDataModule, TaskDataModule
from vlnkit.augment import augment, sample_paths
from vlnkit.tasks import Task, registry
from vlnkit.world import Instruction

VIEWS = {"view_features": "views.hdf5", "feature_size": 16}
LANGUAGES = ("en-IN", "en-US")
pytestmark = pytest.mark.filterwarnings("ignore:Some instructions were cut off")


class Errands(Task):
    name = "errands"
    score_names = ("tl", "spl")


@pytest.fixture(scope="module")
def root(demo_root, tmp_path_factory):
    """The generated root, with the task above, and with dialogues of which one ends where it starts."""
    root = shutil.copytree(demo_root, tmp_path_factory.mktemp("tasks") / "root")
    for split in ("train", "val_unseen"):
        records, dialogues = load(root / f"R2R/R2R_{split}.json"), []
        for number, record in enumerate(records):
            text, path = record["instructions"][0], record["path"]
            dialogue = {"inst_idx": number, "scan": record["scan"], "target": "lamp", "end_panos": path[-1:]}
            dialogue |= {"start_pano": {"pano": path[0], "heading": 0}, "planner_path": path[: number + 1]}
            dialogues.append(dialogue | {"dialog_history": [{"role": "oracle", "message": text}]})
        save(root / f"CVDN/{split}.json", dialogues)
        save(root / f"Errands/Errands_{split}.json", records)
    gc.freeze()  # each stage collects garbage, which is slow among all the imported modules' objects
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(registry._tasks, Errands.name, Errands())
        yield root
    gc.unfreeze()


def data_of(root, task="r2r", **settings):
    return TaskDataModule(root, task=task, batch_size=2, **VIEWS | settings)


def make_speaker(**settings):
    torch.manual_seed(0)
    sizes = {"feature_size": 16, "scratch_width": 32, "scratch_layers": 1, "vocabulary_size": 400, "max_tokens": 6}
    steps = {"generator_steps": 1, "discriminator_steps": 0, "adversarial_steps": 0}
    return InstructionGAN("from-scratch", "from-scratch", **sizes | steps | settings)


def generate(out, speaker, root, task="r2r", **options):
    options |= {"root": root, "task": task, "speaker_data": VIEWS, "encodings": False, "accelerator": "cpu"}
    augment(out, speaker, decoding={"sample": True}, **options)
    return data_of(root, task).items(str(out))


def predicted(speaker, data, out):
    batches = quiet_trainer(out.parent).predict(speaker, data)
    speaker.write_predictions(out, [one for batch in batches for one in batch], data)
    return data.items(str(out))


@pytest.mark.parametrize("task", ["r4r", "rxr", "cvdn", "errands"])
def test_a_speaker_learns_predicts_and_makes_training_data(root, tmp_path, task):
    speaker, data = make_speaker(), data_of(root, task, val_splits=["train"], predict_split="train")
    quiet_trainer(tmp_path, max_epochs=-1).fit(speaker, data)
    assert speaker.latest_scores["train"]["episodes"] == len(training := data.items("train"))
    spoken = predicted(speaker, data, tmp_path / "spoken.json")
    assert [(one.id, one.path, one.language) for one in spoken] == [(x.id, x.path, x.language) for x in training]
    assert all(len(item.references) == 1 and not item.pre_explored for item in spoken)

    speaker.save(tmp_path / "speaker.ckpt")
    items = generate(tmp_path / "new.json", tmp_path / "speaker.ckpt", root, task)
    assert all(item.task == task and item.can_be_followed and len(item.path) > 1 for item in items)
    assert {item.language for item in items} == (set(LANGUAGES) if task == "rxr" else {None})
    assert not data_of(root, task, extra_annotations=[tmp_path / "new.json"]).pre_explored_houses()


def test_a_prompt_has_the_language_and_nothing_of_the_dialogue(root, monkeypatch):
    speaker, guides, dialogues = make_speaker(), data_of(root, "rxr"), data_of(root, "cvdn")
    assert [one.text for one in speaker.prompts(guides.items("train")[:2], guides.scenes)] == [" en-IN", " en-US"]
    monkeypatch.setattr(speaker, "build_prompt", lambda item, scenes: (item.instructions, item.dialogue))
    assert speaker.prompts(dialogues.items("train")[:1], dialogues.scenes) == [((), ())]


def test_long_instructions_are_learnt_whole_by_default(root):
    data, speaker = data_of(root), make_speaker(max_tokens=None)
    items = [replace(item, instructions=(Instruction(" ".join(item.references * 9)),)) for item in data.items("train")]
    speaker.study_text(items, data.scenes)
    texts = [item.references[0] for item in items]
    assert speaker.generator.decode(speaker.sentences(items, texts)) == [text.lower() for text in texts]
    assert speaker.settings.max_tokens > 64


def test_no_path_repeats_a_validation_item_of_another_task(root, tmp_path):
    def every_path(where):
        with pytest.raises(InputError, match="new paths") as refusal:
            sample_paths(data_of(where), 10_000, ["house000"])
        return {item.path for item in sample_paths(data_of(where), int(str(refusal.value).split()[3]), ["house000"])}

    free, other = every_path(root), shutil.copytree(root, tmp_path / "root")
    taken = sorted(free)[:3]
    guide = {"scan": "house000", "heading": 0, "instructions": ["Go."]}
    guides = [guide | {"path_id": number, "path": path} for number, path in enumerate(taken)]
    save(other / "Errands/Errands_val_seen.json", guides)
    assert every_path(other) == free - set(taken)


def test_a_marked_speaker_marks_its_predictions_and_scores_in_those_houses(root, tmp_path):
    speaker, data = make_speaker(), data_of(root, predict_split="val_unseen", val_splits=["val_unseen"])
    speaker.pre_explored = {"house003"}
    marks = {(item.scan, item.pre_explored) for item in predicted(speaker, data, tmp_path / "spoken.json")}
    assert marks == {("house003", True), ("house004", False)}
    quiet_trainer(tmp_path).validate(speaker, data, verbose=False)
    assert speaker.latest_scores["val_unseen"]["pre_explored"] == 2
    with pytest.raises(InputError, match="held-out data"):  # the mark is no licence to train on validation items
        data_of(root, extra_annotations=[tmp_path / "spoken.json"]).pre_explored_houses()


@pytest.mark.parametrize("marked", ["speaker", "follower"])
def test_a_marked_model_marks_all_that_it_makes(root, tmp_path, monkeypatch, marked):
    monkeypatch.setattr("vlnkit.augment.stages.score_trajectory", lambda *_: {"sr": 100})
    models = {"speaker": make_speaker(), "follower": small_agent(root)}
    models[marked].pre_explored = {"house003"}
    for name, model in models.items():
        model.save(tmp_path / name)
    options = {"follower": tmp_path / "follower", "follower_data": VIEWS, "paths": 3}
    items = generate(tmp_path / "new.json", tmp_path / "speaker", root, **options)
    assert items and all(item.pre_explored for item in items)


def test_what_cannot_work_is_refused_in_a_line(root, tmp_path):
    mix = MultiTaskDataModule(root, tasks=["r2r", "rxr"], **VIEWS)
    with pytest.raises(InputError, match="not a mix of tasks"):
        quiet_trainer(tmp_path).fit(make_speaker(), mix)
    with pytest.raises(InputError, match="not a mix of tasks"):
        sample_paths(mix)
    make_speaker().save(tmp_path / "speaker")
    small_agent(root).save(tmp_path / "follower")
    options = {"follower": tmp_path / "follower", "follower_data": VIEWS}
    with pytest.raises(InputError, match="Errands has no score sr"):
        generate(tmp_path / "new.json", tmp_path / "speaker", root, "errands", **options)
