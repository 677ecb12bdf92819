"""Every kind of JSON file that users bring, as they save it: the same result, or a message that names the cause."""

import json
import resource
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from tests.world.drawn import connectivity, outline, save
from vlnkit import InputError
from vlnkit.files import FeatureStore, ObjectLists
from vlnkit.files.annotations import read_items
from vlnkit.files.features.hdf5 import write_datasets
from vlnkit.files.predictions import read_trajectories
from vlnkit.training.checkpoints import write_checkpoint
from vlnkit.utils.writing import write_text
from vlnkit.world import House, Instruction, Item, Target, Trajectory
from vlnkit.world.episode import episodes_of

ITEM = Item("reverie", "5_66", "7", ("1", "2"), 0.5, (Instruction("Dust the décor."),), Target(id="66"))
ANNOTATION = {"scan": "7", "path_id": "5", "objId": "66", "path": ["1", "2"], "heading": 0.5}
ANNOTATION["instructions"] = ITEM.references


def house(path):
    read = House.from_file(path)
    return read.viewpoints, read.distances.tolist()


# For each kind of file: its records, its reader, and what that must give.
KINDS = {
    "annotations": ([ANNOTATION], lambda path: read_items(path, "reverie"), [ITEM]),
    "predictions": (
        [{"instr_id": "5_66_0", "trajectory": [["1", 0.5, 0.0], ["2", 0.0, 0.0]], "predObjId": "66"}],
        lambda path: read_trajectories(path, episodes_of([ITEM])),
        [Trajectory("5_66_0", ["1", "2"], "66")],
    ),
    "connectivity": (connectivity({"1": (0, 0, 0), "2": (3, 4, 0)}, ["12"]), house, (("1", "2"), [[0, 5], [5, 0]])),
    "lists": (
        {"format_version": 1, "lists": {"7_1": [["Cafés"]] * 36}},
        lambda path: ObjectLists.from_file(path).names("7", "1", 35),
        ["café"],
    ),
}


def each_value(value, change):
    if isinstance(value, dict):
        return {key: each_value(part, change) for key, part in value.items()}
    return [each_value(part, change) for part in value] if isinstance(value, list) else change(value)


def dumps(value, **options):
    return json.dumps(value, ensure_ascii=False, **options)


def with_extras(value):
    return value | {"note": {"by": ["Zoë", None]}} if isinstance(value, dict) else list(map(with_extras, value))


HABITS = {
    "escaped": json.dumps,
    "windows": lambda value: "\ufeff\r\n" + dumps(value, indent=2).replace("\n", "\r\n\r\n"),
    "lines": lambda value: "".join(f"\r\n{dumps(one)}\r\n" for one in (value if isinstance(value, list) else [value])),
    "extra fields": lambda value: dumps(with_extras(value)),
    "ids as numbers": lambda value: dumps(each_value(value, lambda x: int(x) if str(x).isdecimal() else x)),
    "numbers in quotes": lambda value: dumps(each_value(value, lambda x: str(x) if type(x) in (int, float) else x)),
}


@pytest.mark.parametrize("kind", KINDS)
def test_an_untidy_file_reads_as_a_clean_one(tmp_path, kind):
    records, read, expected = KINDS[kind]
    for habit, written in HABITS.items():
        write_text(path := tmp_path / "my données" / "file (1).json", written(records))
        assert read(path) == expected, habit


@pytest.mark.parametrize("kind", KINDS)
def test_a_damaged_file_is_named_with_the_cause(tmp_path, kind):
    records, read, _ = KINDS[kind]
    text = dumps(records)
    for content, message in [
        (text[:-9].encode(), "truncated"),
        (b" \r\n", "is empty"),
        (text.encode("utf-16"), "not UTF-8"),
        (b"<!DOCTYPE html>", "at '<!DOCTYPE"),
        (text.replace("{", '{"deep": ' + "[" * 200_000, 1).encode(), "nests too deeply"),
    ]:
        (tmp_path / "file.json").write_bytes(content)
        with pytest.raises(InputError, match=rf"file\.json.*{message}"):
            read(tmp_path / "file.json")


@pytest.mark.parametrize(
    ("steps", "viewpoints"),
    [([1, 2, 3], "123"), ([[1], [2, 3, 4]], "1234"), ([["1", "2", "3"]], "123"), ([[1, 0, 0], [2, 3, 0]], "12")],
)
def test_viewpoints_named_by_numbers_are_not_taken_for_angles(tmp_path, steps, viewpoints):
    file = save(tmp_path / "file.json", [{"instr_id": "5_66_0", "trajectory": steps}])
    assert read_trajectories(file, episodes_of([ITEM]))[0].viewpoints == list(viewpoints)


def test_soon_boxes_with_numbers_for_ids(tmp_path):
    box = {"scan": 7, "image_id": 2, "target": outline(1, 0)}
    [item] = read_items(save(tmp_path / "file.json", [{"path": [[1, 2]], "bboxes": [box]}]), "soon")
    assert (item.scan, item.path, item.target.viewpoints) == ("7", ("1", "2"), ("2",))


def test_input_past_a_limit_is_refused(tmp_path):
    for change, message in [
        ({"instructions": ["a" * 100_001]}, "instruction of 100,001 characters"),
        ({"path": ["1"] * 10_001}, "path of 10,001 viewpoints"),
    ]:
        with pytest.raises(InputError, match=message):
            read_items(save(tmp_path / "file.json", [ANNOTATION | change]), "reverie")
    with (tmp_path / "file.json").open("wb") as file:
        file.truncate(8_000_000_001)  # sparse, so it takes no room
    with pytest.raises(InputError, match="The limit for such a file is 8,000,000,000"):
        read_items(tmp_path / "file.json", "reverie")
    (tmp_path / "file.json").unlink()


@contextmanager
def room_for(size):
    """Make writes fail past a size, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: write_text(path, "a" * 100_000),
        lambda path: write_checkpoint({"weight": torch.zeros(100_000)}, path),
        lambda path: FeatureStore.write(path, [("a_b", np.zeros((36, 1000)))], {}),
        lambda path: write_datasets(path, [("a_b", np.zeros((36, 1000)), {})], {}, {}),
    ],
    ids=["text", "checkpoint", "store", "hdf5"],
)
def test_a_full_disk_is_named_and_leaves_nothing_behind(tmp_path, write):
    with pytest.raises(OSError, match=r"Cannot write .*result: .* Free some room"), room_for(50_000):
        write(tmp_path / "result")
    assert list(tmp_path.iterdir()) == []
