import gc
import hashlib
import json
from dataclasses import replace

import pytest
import torch
from transformers import AutoTokenizer

from tests.agent.small import OBJECT_SIZES, quiet_trainer, small_agent, small_data
from tests.world.drawn import load, save
from vlnkit import InputError, InstructionGAN, WPCLAgent
from vlnkit.agent.text import BERT
from vlnkit.augment import augment, stages
from vlnkit.augment.output import write_annotations
from vlnkit.cli.main import main
from vlnkit.files import DataRoot
from vlnkit.metrics import score_trajectory
from vlnkit.training.checkpoints import STAMP, read_weights
from vlnkit.world import Instruction

VIEWS = {"view_features": "views.hdf5", "feature_size": 16}
OBJECTS = {"reverie": "objects.hdf5", "soon": "soon_objects.hdf5"}
SAMPLED = {"paths": 12, "per_path": 3, "decoding": {"sample": True}, "batch_size": 9}


class Parrot(InstructionGAN):
    def speak(self, items, scenes, **decoding):
        said = [("Go left.", "go  LEFT", "...", f"Find {item.id}") for item in items]
        return [
            replace(item, instructions=tuple(map(Instruction, texts))) for item, texts in zip(items, said, strict=True)
        ]


@pytest.fixture(scope="module")
def models(demo_root, tiny_llama, tmp_path_factory):
    """Untrained checkpoints. The speaker reads all 20 columns of the views, and the followers 16."""
    folder = tmp_path_factory.mktemp("models")
    torch.manual_seed(0)
    settings = {"feature_size": 20, "quantization": None, "lora_rank": 0, "max_tokens": 8, "most_objects": 0}
    speaker = InstructionGAN(tiny_llama, tiny_llama, **settings)
    speaker.save(folder / "generator.ckpt")
    speaker.require_discriminator()
    speaker.save(folder / "speaker.ckpt")
    parrot = read_weights(folder / "generator.ckpt")
    parrot[STAMP]["class_path"] = f"{__name__}.Parrot"
    torch.save(parrot, folder / "parrot.ckpt")
    torch.save(read_weights(folder / "speaker.ckpt") | {"global_step": 5}, folder / "early.ckpt")
    for task in OBJECT_SIZES:
        small_agent(demo_root, task, seed=2).save(folder / f"{task}.ckpt")
    gc.freeze()  # each stage collects garbage, which is slow among all the imported modules' objects
    yield folder
    gc.unfreeze()


@pytest.fixture
def run(models, demo_root, tmp_path):
    def run(name="out.json", speaker="speaker.ckpt", follower=None, task="r2r", **options):
        objects = (
            {"object_features": OBJECTS[task], "object_feature_size": OBJECT_SIZES[task]} if task in OBJECTS else {}
        )
        usual = {"root": demo_root, "task": task, "encodings": False, "accelerator": "cpu"}
        usual |= {"speaker_data": speaker and {"view_features": "views.hdf5"}}
        usual |= {"follower_data": follower and VIEWS | objects}
        return augment(tmp_path / name, speaker and models / speaker, follower and models / follower, **usual | options)

    return run


@pytest.fixture(autouse=True)
def exact(monkeypatch):
    monkeypatch.setattr("vlnkit.utils.precision.fastest_dtype", lambda device: torch.float32)


def said(path):
    return [(item["path_id"], text) for item in load(path) for text in item["instructions"]]


@pytest.mark.parametrize(("task", "name"), [("r2r", "out.json"), ("reverie", "out.json"), ("soon", "out.jsonl")])
def test_the_file_trains_an_agent(run, models, demo_root, tmp_path, task, name):
    record = run(name, task=task, paths=4, houses=["train"] if task == "soon" else ["house000", "val_unseen"])
    data = small_data(demo_root, task, extra_annotations=[tmp_path / name], extra_share=1.0)
    agent, items = small_agent(demo_root, task), data.items(str(tmp_path / name))
    quiet_trainer(tmp_path, max_steps=1, limit_val_batches=0).fit(agent, data)
    assert len(items) == record.paths == 4 and all(item.id.startswith("aug") for item in items)
    unseen = {item.scan for item in items} - {item.scan for item in data.items("train")}
    assert agent.pre_explored == set(record.pre_explored) == unseen and bool(unseen) == (task != "soon")
    digest = hashlib.sha256((models / "speaker.ckpt").read_bytes()).hexdigest()
    assert load(tmp_path / "out.record.json")["models"]["speaker"]["sha256"] == digest
    assert (tmp_path / name).read_text().count(f"speaker.ckpt {digest[:12]}") == 4


@pytest.mark.parametrize("task", ["r2r", "reverie"])
def test_filters_keep_exactly_what_passes(run, models, demo_root, tmp_path, task):
    run("all.json", task=task, **SAMPLED)
    data = small_data(demo_root, task)
    batch, agent = data.batch(str(tmp_path / "all.json")), WPCLAgent.load_from_checkpoint(models / f"{task}.ckpt")
    with torch.no_grad():
        walks = agent.eval().rollout(batch).trajectories
        speaker = InstructionGAN.load_from_checkpoint(models / "speaker.ckpt")
        chances = speaker.judge(data.items(str(tmp_path / "all.json")), replace(data.scenes, feature_size=20))
    arrived = [score_trajectory(*one)["sr"] > 0 for one in zip(walks, batch.episodes, batch.houses, strict=True)]
    chances = [chance for some in chances for chance in some]
    threshold = sum(sorted(chances)[5:7]) / 2
    believed = [chance > threshold for chance in chances]
    both = [one and other for one, other in zip(arrived, believed, strict=True)]
    assert any(both) and not all(arrived)

    options = {"task": task, "spoken": tmp_path / "all.json", "batch_size": 7}
    run("follower.json", None, f"{task}.ckpt", **options)
    run("discriminator.json", filter="discriminator", threshold=threshold, **options)
    record = run("both.json", follower=f"{task}.ckpt", filter="both", task=task, threshold=threshold, **SAMPLED)
    for name, passed in {"follower": arrived, "discriminator": believed, "both": both}.items():
        expected = [one for one, kept in zip(said(tmp_path / "all.json"), passed, strict=True) if kept]
        assert said(tmp_path / f"{name}.json") == expected
    assert record.instructions == {"spoken": 36, "distinct": 36, "discriminator": 30, "follower": sum(both)}
    assert list(load(tmp_path / "follower.json")[0]["made_by"]) == ["speaker", "follower"]


def test_a_sentence_is_kept_once_in_each_house(run, tmp_path):
    record = run(speaker="parrot.ckpt", trust=True, paths=9, batch_size=2)
    texts = [text for _, text in said(tmp_path / "out.json")]
    assert record.instructions == {"spoken": 36, "distinct": 12}
    assert texts.count("Go left.") == 3 and sum(text.startswith("Find") for text in texts) == 9


def test_runs_with_other_seeds_share_no_id(run, tmp_path):
    for seed in (0, 1):
        run(f"{seed}.json", paths=3, seed=seed)
    assert not dict(said(tmp_path / "0.json")).keys() & dict(said(tmp_path / "1.json")).keys()


def test_an_interrupted_run_resumes_to_the_same_file(run, tmp_path, monkeypatch):
    run("whole.json", **SAMPLED)
    speak, calls = InstructionGAN.speak, []

    def dying(self, items, *args, **kwargs):
        calls.append(len(items))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return speak(self, items, *args, **kwargs)

    monkeypatch.setattr(InstructionGAN, "speak", dying)
    with pytest.raises(KeyboardInterrupt):
        run(**SAMPLED)
    assert not (tmp_path / "out.json").exists()
    with pytest.raises(InputError, match="was begun with seed 0, not 1"):
        run(**SAMPLED, seed=1)
    run(**SAMPLED)
    assert calls == [3] * 5  # four batches, and the one that was lost
    assert (tmp_path / "out.json").read_bytes() == (tmp_path / "whole.json").read_bytes()
    assert not (tmp_path / "out.json.unfinished").exists()


def test_a_failed_filter_keeps_the_spoken_sentences(run, tmp_path, monkeypatch):
    def exhausted(*args):
        raise torch.OutOfMemoryError

    with pytest.raises(InputError, match="discriminator passed none"):
        run(filter="discriminator", threshold=0.999999, **SAMPLED)
    monkeypatch.setattr(InstructionGAN, "speak", None)
    monkeypatch.setattr(WPCLAgent, "rollout", exhausted)
    with pytest.raises(InputError, match="lower --batch-size"):
        run(follower="r2r.ckpt", **SAMPLED)
    assert run(**SAMPLED | {"batch_size": 3}).instructions["spoken"] == 36


def test_two_processes_write_the_same_file(run, tmp_path, monkeypatch):
    monkeypatch.undo()  # the new processes choose their own precision
    for devices in (1, 2):
        run(f"{devices}.json", devices=devices, **SAMPLED)
    assert (tmp_path / "1.json").read_bytes() == (tmp_path / "2.json").read_bytes()


def test_the_speaker_is_gone_before_the_follower_loads(run, monkeypatch):
    def speakers():
        return sum(type(thing) is InstructionGAN for thing in gc.get_objects())

    gc.collect()
    before, load_agent, seen = speakers(), WPCLAgent.load_from_checkpoint, []
    monkeypatch.setattr(WPCLAgent, "load_from_checkpoint", lambda path: seen.append(speakers()) or load_agent(path))
    run(follower="r2r.ckpt", **SAMPLED)
    assert seen == [before]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"speaker": None}, "Give --speaker"),
        ({"filter": "both"}, "Give --follower"),
        ({"follower": "r2r.ckpt", "filter": "none"}, "--follower would not be used"),
        ({"speaker": "r2r.ckpt"}, "holds a follower, but a speaker"),
        ({"speaker": "generator.ckpt", "filter": "discriminator"}, "no trained discriminator"),
        ({"speaker": "early.ckpt", "filter": "discriminator"}, "no trained discriminator"),
        ({"speaker": "parrot.ckpt"}, "--trust"),
        ({"task": None}, "does not say what its task is"),
        ({"root": None}, "does not say where its data is"),
        ({"speaker_data": {"views": "x"}}, "has no option views"),
        ({"decoding": {"top_k": 3}}, "no decoding setting top_k"),
        ({"decoding": {"beams": "wide"}}, "beams"),
        ({"decoding": {"instructions_per_path": 2}}, "--per-path"),
        ({"per_path": 2}, "sample=true"),
        ({"paths": 0}, "at least 1"),
        ({"threshold": 1, "filter": "discriminator"}, "probability, above 0"),
        ({"threshold": 0.9}, "Leave it out, or change --filter"),
        ({"follower_data": VIEWS}, "--follower-data applies only with --follower"),
        ({"decoding": {"top_p": 0.9}}, "top_p applies only with sample=true"),
        ({"decoding": {"candidates": 4, "sample": True}}, "candidates replaces greedy"),
        ({"speaker": None, "follower": "r2r.ckpt", "spoken": "all.json", "seed": 1}, "--spoken takes"),
        ({"name": "out.txt"}, "ends in .json"),
        ({"name": "taken.json"}, "already exists"),
        ({"follower": "r2r.ckpt", "follower_data": {"view_features": "absent.hdf5"}}, "absent.hdf5"),
    ],
)
def test_mistakes_are_named_before_anything_is_spoken(run, tmp_path, options, message):
    save(tmp_path / "taken.json", "mine")
    with pytest.raises(InputError, match=message):
        run(**options)
    assert load(tmp_path / "taken.json") == "mine" and not any(tmp_path.glob(f"*/{stages.MODEL_MADE}*"))


def test_an_output_and_its_record_are_replaced_only_when_asked(run, tmp_path):
    def files():
        return {path.name: path.read_bytes() for path in tmp_path.iterdir()}

    run(paths=2)
    first = files()
    with pytest.raises(InputError, match=r"out\.record\.json, the record of .*out\.json"):
        run("out.jsonl", paths=2, overwrite=True)
    with pytest.raises(InputError, match="also an input"):
        run(speaker=None, follower="r2r.ckpt", spoken=tmp_path / "out.json")
    assert files() == first
    run(paths=3, overwrite=True)
    assert len(load(tmp_path / "out.json")) == load(tmp_path / "out.record.json")["paths"] == 3
    (tmp_path / "out.json").unlink()
    run(paths=2)
    assert files() == first
    save(tmp_path / "other.record.json", "mine")
    with pytest.raises(InputError, match=r"other\.record\.json already exists"):
        run("other.json")


@pytest.mark.parametrize("rival", ["out.json", "out.jsonl"])
def test_a_second_job_on_one_output_is_refused(run, tmp_path, monkeypatch, rival):
    def speak_beside_a_rival(self, *args, **kwargs):
        with pytest.raises(InputError, match="Another job is writing"):
            run(rival, paths=2, seed=1)
        return speak(self, *args, **kwargs)

    speak = InstructionGAN.speak
    monkeypatch.setattr(InstructionGAN, "speak", speak_beside_a_rival)
    assert run(paths=2).source["seed"] == 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.json", "out.record.json"]


def test_only_generated_files_are_filtered(run, demo_root):
    with pytest.raises(InputError, match="not the output of one"):
        run(speaker=None, follower="r2r.ckpt", spoken=demo_root / "R2R/R2R_val_unseen.json")


def test_the_command_takes_its_data_from_the_checkpoint(models, demo_root, tmp_path, capsys):
    checkpoint = read_weights(models / "speaker.ckpt")
    stored = {"root": str(demo_root), "view_features": "moved.hdf5"}
    checkpoint[STAMP]["options"] = {"data": {"class_path": "vlnkit.REVERIEDataModule", "init_args": stored}}
    torch.save(checkpoint, tmp_path / "trained.ckpt")
    options = "--paths 3 --per-path 2 --decoding sample=true top_p=0.9 --speaker-data view_features=views.hdf5"
    files = ["--speaker", str(tmp_path / "trained.ckpt"), "--out", str(tmp_path / "out.json")]
    main(["augment", *files, *options.split(), "--no-encodings"])
    assert "with 6 instructions for 3 paths" in capsys.readouterr().out
    assert all(item["id"] == f"{item['path_id']}_{item['objId']}" for item in load(tmp_path / "out.json"))


def test_a_speakers_folder_speaks_as_its_checkpoint_does(run, models, tmp_path):
    InstructionGAN.load_from_checkpoint(models / "speaker.ckpt").save_pretrained(tmp_path / "folder")
    run("a.json", tmp_path / "folder", paths=3)
    run("b.json", paths=3)
    assert [text for _, text in said(tmp_path / "a.json")] == [text for _, text in said(tmp_path / "b.json")]


def test_encodings_are_those_of_duets_files(real_root, tmp_path):
    try:
        tokenizer = AutoTokenizer.from_pretrained(BERT, local_files_only=True)
    except (OSError, ValueError):
        pytest.skip("needs BERT's tokenizer in the Hugging Face cache")
    items = DataRoot(real_root).annotations("val_seen")
    write_annotations(tmp_path / "out.json", [items[:7], [], items[7:]], {}, tokenizer)
    ours, theirs = (
        {item["path_id"]: item["instr_encodings"] for item in json.loads(file.read_bytes())}
        for file in (tmp_path / "out.json", real_root / "R2R_enc/R2R_val_seen_enc.json")
    )
    assert ours == theirs
