import shutil

import pytest

from tests.world.drawn import load, save
from vlnkit import InputError
from vlnkit.files import DataRoot
from vlnkit.world.episode import episodes_of


@pytest.mark.parametrize(
    ("task", "version", "split", "items", "episodes"),
    [
        ("r2r", 1, "train", 4675, 14_039),
        ("r2r", 1, "val_seen", 340, 1021),
        ("r2r", 1, "val_train_seen", 500, 1501),
        ("r2r", 1, "test", 1391, 4173),
        ("reverie", 1, "train", 4150, 10_466),
        ("reverie", 1, "test", 2304, 6292),
        ("reverie", 2, "train", 4071, 10_290),
        ("reverie", 2, "val_seen", 501, 1384),
        ("reverie", 2, "val_unseen", 1292, 3433),
        ("reverie", 2, "test", 2244, 6144),
        ("soon", 1, "test", 8450, 8450),
    ],
)
def test_real_splits_have_their_published_sizes(real_root, task, version, split, items, episodes):
    root = DataRoot(real_root, task, version)
    found = (
        root.items(split) if version == 1 else root.annotations(split)
    )  # version 2's boxes are not published with it
    assert (len(found), len(episodes_of(found))) == (items, episodes)
    assert {item.has_answer for item in found} == {split != "test"}


def test_a_box_with_no_visible_view_does_not_count(own_root):
    item = DataRoot(own_root, "reverie").items("train")[0]
    hidden = {item.path[0]: {item.target.id: {"name": "coffee#table", "visible_pos": [], "bbox2d": []}}}
    save(own_root / f"REVERIE/BBox/{item.scan}_{item.path[0]}.json", hidden)
    root = DataRoot(own_root, "reverie")
    assert root.boxes.visible(item.scan, item.path[0]) == {}
    assert root.boxes.targets(root.houses[item.scan])[item.target.id] == item.target


def test_reverie_v2_is_judged_only_by_its_own_boxes(own_root):
    record = load(own_root / "REVERIE/REVERIE_train.json")[0]
    save(own_root / "REVERIE_v2/REVERIE_train.json", [record])
    with pytest.raises(FileNotFoundError, match="Version 2 has boxes of its own"):
        DataRoot(own_root, "reverie", 2).items("train")

    [item] = DataRoot(own_root, "reverie", 2).annotations("train")
    boxes = {f"{item.scan}_{item.path[1]}": {item.target.id: {"name": "coffee#table", "visible_pos": [3]}}}
    save(own_root / "REVERIE_v2/BBoxes.json", boxes)
    target = DataRoot(own_root, "reverie", 2).items("train")[0].target
    assert (target.viewpoints, target.name) == ((item.path[1],), "coffee table")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("connectivity", r"(?s)root.connectivity.*R2R.connectivity.*vlnkit download houses"),
        ("connectivity/house000*", r"house000_connectivity.json does not exist.*vlnkit download houses"),
        ("REVERIE/BBox", r"(?s)REVERIE.BBox.*BBoxes.json.*vlnkit download reverie"),
        ("REVERIE/BBox/house000*", r"house000_\w+.json does not exist.*vlnkit download reverie"),
    ],
)
def test_a_missing_file_is_named_with_its_source(own_root, pattern, message):
    shutil.move(next(own_root.glob(pattern)), own_root / "elsewhere")
    with pytest.raises(FileNotFoundError, match=message):
        DataRoot(own_root, "reverie").items("train")


def test_annotations_are_checked_against_the_house_and_the_boxes(own_root):
    record = load(own_root / "REVERIE/REVERIE_train.json")[0]
    start, _, third, *_ = record["path"]
    faults = {
        f"item {record['id']} steps from {start} to {third}": {"path": [start, third, third]},
        "asks for object 999, which .*BBox shows nowhere": {"objId": 999},
    }
    for message, change in faults.items():
        save(own_root / "mine.json", [record | change])
        with pytest.raises(InputError, match=message):
            DataRoot(own_root, "reverie").items("mine.json")


def test_only_reverie_has_a_second_version(tmp_path):
    with pytest.raises(InputError, match="R2R has no data version 2"):
        DataRoot(tmp_path, "r2r", 2)
