"""Several tasks in one DataModule, and what a DataModule derives from its splits."""

import pickle
from collections import Counter
from itertools import chain, islice, repeat
from pathlib import Path

import pytest

from tests.world.drawn import load, save
from vlnkit import InputError, MultiTaskDataModule, R2RDataModule, TaskDataModule

SHARES = {"r2r": 2, "reverie": 1, "r4r": 1, "cvdn": 0}
SPLITS = ["r2r/val_unseen", "soon/val_unseen_instrs", "soon/val_unseen_house", "cvdn/val_seen", "cvdn/val_unseen"]


def mixed(root, **settings):
    return MultiTaskDataModule(root, "views.hdf5", object_features="objects.hdf5", **{"tasks": SHARES} | settings)


def batches(loader, count):
    return list(islice(chain.from_iterable(repeat(loader)), count))


def test_tasks_take_their_shares_in_no_fixed_place_and_resume_exactly(demo_root):
    data = mixed(demo_root, batch_size=4, val_splits=["r2r/val_unseen"])
    data.setup("fit")
    drawn = batches(data.train_dataloader(), 32)
    assert Counter(item.task for batch in drawn for item in batch.items) == {"r2r": 64, "reverie": 32, "r4r": 32}
    assert {batch.items[0].task for batch in drawn} == {"r2r", "reverie", "r4r"}

    resumed = pickle.loads(pickle.dumps(data)).train_dataloader()
    resumed.load_state_dict({"seed": 0, "position": 4 * 7})
    assert [batch.episodes for batch in batches(resumed, 25)] == [batch.episodes for batch in drawn[7:]]


def test_only_episodes_whose_task_chooses_objects_see_them(demo_root):
    batch = next(iter(mixed(demo_root, batch_size=32).train_dataloader()))
    seen = {(item.task, bool(batch.objects(row, item.path[-1]).ids)) for row, item in enumerate(batch.items)}
    assert seen == {("r2r", False), ("reverie", True), ("r4r", False)}


def test_each_task_is_evaluated_under_its_name(demo_root):
    data = mixed(demo_root, tasks={"r2r": 1, "soon": 1, "cvdn": 0}, val_splits=SPLITS)
    firsts = [next(iter(loader)) for loader in data.val_dataloader()]
    assert [batch.split for batch in firsts] == SPLITS
    assert all(batch.split.startswith(batch.task) for batch in firsts)
    assert data.selection_splits() == ["r2r/val_unseen", "soon/val_unseen_house"]
    assert [str(file) for _, file in data.prediction_files("w.json")] == ["w.r2r.json", "w.soon.json", "w.cvdn.json"]
    [(part, file)] = mixed(demo_root, predict_split="reverie/test").prediction_files("w.json")
    assert (part.task, part.predict_split, file) == ("reverie", "test", Path("w.json"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tasks": {"reverie": 0}}, "a share above 0"),
        ({"tasks": ["reverie", "r3r"]}, "There is no task 'r3r'"),
        ({"tasks": ["r2r"]}, "no objects to choose"),
        ({"task_options": {"rxr": {"languages": ["en"]}}}, "task_options takes"),
        ({"task_options": {"r2r": {"batch_size": 2}}}, "task_options takes"),
        ({"extra_annotations": ["more.json"]}, "under task_options"),
    ],
)
def test_a_setting_that_would_not_apply_is_refused(demo_root, settings, message):
    with pytest.raises(InputError, match=message):
        mixed(demo_root, **settings)


def test_validation_files_of_one_name_are_logged_apart(own_root):
    for folder in "ab":
        save(own_root / folder / "val.json", load(own_root / "R2R/R2R_val_unseen.json"))
    data = R2RDataModule(own_root, "views.hdf5", val_splits=["a/val.json", "b/val.json", "val_seen"])
    assert [next(iter(loader)).split for loader in data.val_dataloader()] == ["a/val", "b/val", "val_seen"]
    with pytest.raises(InputError, match="under one name"):
        R2RDataModule(own_root, "views.hdf5", val_splits=["val_seen"] * 2).val_dataloader()


def test_only_english_is_mirrored(own_root):
    record = load(own_root / "R2R/R2R_train.json")[0]

    def mirrored(*texts, **fields):
        save(own_root / "mine.json", [record | {"instructions": texts} | fields])
        data = TaskDataModule(own_root, "views.hdf5", task="rxr", train_split="mine.json", mirror=True, batch_size=4)
        return Counter((one.instruction.text, one.mirrored) for one in next(iter(data.train_dataloader())).episodes)

    assert mirrored("Turn left.", "Geh links.") == {
        ("Turn left.", False): 1,
        ("Turn right.", True): 1,
        ("Geh links.", False): 2,
    }
    with pytest.raises(InputError, match="no instruction is in English"):
        mirrored("Turn left.", language="te-IN")


def test_the_settings_are_plain_hyperparameters(demo_root):
    settings = mixed(demo_root, batch_size=5).hparams
    assert (settings["batch_size"], settings["root"], settings["tasks"]) == (5, str(demo_root), SHARES)
