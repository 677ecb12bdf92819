"""Held-out data never trains by accident, whatever its file is called and whatever it says of itself."""

import pytest

from tests.world.drawn import load, save
from vlnkit import InputError, MultiTaskDataModule, R2RDataModule, TaskDataModule
from vlnkit.data.held_out import held_out_houses

NEW = {"path_id": "new", "heading": 0.123456, "instructions": ["Go there."]}


def first(root, split, task="R2R"):
    return load(root / f"{task}/{task}_{split}.json")[0]


def trained_in(root, records, **settings):
    data = R2RDataModule(root, "views.hdf5", extra_annotations=[save(root / "more.json", records)], **settings)
    data.setup("fit")
    return data.pre_explored_houses()


@pytest.mark.parametrize(
    ("split", "change", "fault"),
    [
        ("val_unseen", {}, "is an item of R2R's val_unseen"),
        ("val_unseen", {"pre_explored": True}, "is an item of R2R's val_unseen"),
        ("val_unseen", NEW, "is in house house003, of R2R's val_unseen"),
        ("val_seen", NEW | {"path_id": 4}, "is an item of R2R's val_seen"),
        ("val_seen", {"path_id": "new", "instructions": ["Reworded."]}, "is an item of R2R's val_seen"),
        ("val_seen", {"path_id": "new", "heading": 0.1}, "is an item of R2R's val_seen"),
    ],
)
def test_held_out_data_is_refused_unless_allowed_and_then_marked(own_root, split, change, fault):
    record = first(own_root, split) | change
    with pytest.raises(InputError, match=rf"more\.json has held-out data: item \w+ {fault}.*allow_held_out"):
        trained_in(own_root, [record], val_splits=[])
    assert trained_in(own_root, [record], allow_held_out=True) == {record["scan"]}


def test_a_new_path_may_meet_a_seen_one_and_a_marked_one_may_be_unseen(own_root):
    assert trained_in(own_root, [first(own_root, "val_seen") | NEW]) == set()
    assert trained_in(own_root, [first(own_root, "val_unseen") | NEW | {"pre_explored": True}]) == {"house003"}


def test_what_a_marked_model_made_in_a_training_house_marks_every_held_out_house(own_root):
    assert len(trained_in(own_root, [first(own_root, "train") | NEW | {"pre_explored": True}])) == 7


def test_a_test_house_is_known_from_any_tasks_files(own_root):
    start = first(own_root, "test")
    house = R2RDataModule(own_root).files.houses[start["scan"]]
    record = start | NEW | {"path": [start["path"][0], house.candidates(start["path"][0])[0].viewpoint]}
    for owner in ("R2R", "REVERIE"):
        with pytest.raises(InputError, match=f"of {owner}'s test split"):
            trained_in(own_root, [record])
        (own_root / f"{owner}/{owner}_test.json").unlink()


def test_the_training_split_itself_is_checked(own_root):
    save(own_root / "R2R/R2R_train.json", [*load(own_root / "R2R/R2R_train.json"), first(own_root, "val_seen")])
    with pytest.raises(InputError, match=r"R2R_train\.json has held-out data"):
        R2RDataModule(own_root, "views.hdf5").train_dataloader()


@pytest.mark.parametrize("task", ["r2r", "reverie", "soon", "rxr", "cvdn"])
def test_no_task_trains_on_its_validation_splits(demo_root, task):
    for split in TaskDataModule(demo_root, task=task).files.rules.val_splits:
        with pytest.raises(InputError, match="has held-out data"):
            TaskDataModule(demo_root, "views.hdf5", task=task, train_split=split).train_dataloader()


def test_r4r_does_not_train_on_what_is_made_from_held_out_paths(real_root):
    for split in ("val_seen", "R2R/R2R_test.json"):
        with pytest.raises(InputError, match="has held-out data"):
            held_out_houses([TaskDataModule(real_root, task="r4r", train_split=split)], allowed=False)


def test_r2r_does_not_train_on_r4rs_validation_items(real_root):
    data = R2RDataModule(real_root, extra_annotations=["R4R/R4R_val_seen.json"])
    with pytest.raises(InputError, match="is an item of R4R's val_seen"):
        data.pre_explored_houses()


def test_houses_that_the_user_holds_aside_count_as_unseen(own_root):
    records = load(own_root / "R2R/R2R_train.json")
    kept, aside = save(own_root / "kept.json", records[4:]), save(own_root / "aside.json", records[:3])
    splits = {"train_split": str(kept), "val_splits": [str(kept), str(aside)]}
    with pytest.raises(InputError, match=r"is in house house000, of the validation split .*aside\.json"):
        trained_in(own_root, records[3:4], **splits)


def test_one_task_of_a_mix_may_not_train_in_anothers_unseen_houses(own_root):
    save(own_root / "REVERIE/REVERIE_train.json", [first(own_root, "val_unseen", "REVERIE") | {"id": "new"}])
    (own_root / "REVERIE/REVERIE_val_unseen.json").unlink()
    with pytest.raises(InputError, match=r"REVERIE_train\.json has held-out data.*R2R's val_unseen"):
        MultiTaskDataModule(own_root, "views.hdf5", tasks=["r2r", "reverie"]).train_dataloader()


def test_the_real_training_splits_hold_nothing_out(real_root):
    parts = [TaskDataModule(real_root, task=task) for task in ("r2r", "reverie", "r4r")]
    assert held_out_houses(parts, allowed=False) == set()
    for task in ("R2R", "REVERIE"):  # as a file of the user's, which is compared with every task's held-out items
        data = TaskDataModule(real_root, task=task.lower(), train_split=f"{task}/{task}_train.json")
        assert data.pre_explored_houses() == set()
