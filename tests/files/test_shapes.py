"""Files in each shape that the field keeps them in read as their plain twins do."""

import gzip
import json

import pytest

from tests.world.drawn import connectivity, load, save
from vlnkit import InputError
from vlnkit.files import DataRoot
from vlnkit.files.annotations import read_items
from vlnkit.files.predictions import read_trajectories, write_trajectories
from vlnkit.world import Trajectory
from vlnkit.world.episode import episodes_of

WALK = {"scan": "flat", "path_id": 5, "path": ["a", "b", "c"], "heading": 0.5}
SHAPES = {
    "lines": lambda records: "\n".join(map(json.dumps, records)),
    "indented objects in a row": lambda records: "\n".join(json.dumps(one, indent=1) for one in records),
    "keyed by row": lambda records: json.dumps(dict(enumerate(records)), indent=1),
}


def summary(items):
    return [(one.instr_id, one.instruction.text, one.item.path, one.item.target) for one in episodes_of(items)]


@pytest.fixture
def root(tmp_path):
    save(tmp_path / "connectivity/flat_connectivity.json", connectivity())
    return DataRoot(tmp_path)


@pytest.mark.parametrize("task", ["r2r", "reverie", "soon", "rxr", "cvdn"])
def test_every_tasks_annotations_and_walks_read_in_every_shape(demo_root, tmp_path, task):
    plain = DataRoot(demo_root, task)
    items, file = plain.items("train"), plain.split_file("train")
    records = [*map(json.loads, gzip.decompress(file.read_bytes()).splitlines())] if task == "rxr" else load(file)
    episodes = episodes_of(items)
    walks = [Trajectory(episode.instr_id, list(episode.item.path)) for episode in episodes]
    write_trajectories(tmp_path / "plain.json", walks, episodes, plain.houses)
    for shape, written in SHAPES.items():
        (tmp_path / "SPLIT.JSON.GZ").write_bytes(gzip.compress(written(records).encode()))
        assert summary(plain.items(str(tmp_path / "SPLIT.JSON.GZ"))) == summary(items), shape
        (tmp_path / "walks.json").write_text(written(load(tmp_path / "plain.json")))
        assert read_trajectories(tmp_path / "walks.json", episodes) == walks, shape


@pytest.mark.parametrize("task", ["r2r", "reverie"])
@pytest.mark.parametrize("keyed", [False, True])
def test_a_record_for_each_instruction_gives_the_plain_files_items(demo_root, tmp_path, task, keyed):
    plain = DataRoot(demo_root, task).split_file("train")
    flat = {
        f"{record.get('id', record['path_id'])}_{number}": record | {"instructions": None, "instruction": text}
        for record in load(plain)
        for number, text in enumerate(record["instructions"])
    }
    records = flat if keyed else [record | {"instr_id": name} for name, record in flat.items()]
    items = read_items(save(tmp_path / "flat.json", records), task)
    assert items == read_items(plain, task) and summary(items) == summary(read_items(plain, task))


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ([WALK | {"instr_id": "5_2", "instruction": "Go.", "instr_encoding": [101, 102]}], ["5_2"]),
        ([WALK | {"instr_id": "5_2", "instructions": "Go."}], ["5_2"]),
        ([WALK | {"instr_id": "5_2", "instructions": ["Go."], "path_id": None}], ["5_2"]),
        ([WALK | {"instruction": "Go."}] * 2, ["5_0", "5_1"]),
        ({"5_2": WALK | {"instructions": ["Go."]}}, ["5_2"]),
        ({"7": WALK | {"instructions": ["Go.", "Go."], "path_id": None}}, ["7_0", "7_1"]),
        (WALK | {"instructions": ["Go."]}, ["5_0"]),
    ],
)
def test_episodes_keep_the_ids_that_their_file_gives_them(tmp_path, content, ids):
    (file := tmp_path / "file.json").write_text(json.dumps(content, indent=1))
    assert summary(read_items(file, "r2r")) == [(name, "Go.", ("a", "b", "c"), None) for name in ids]


@pytest.mark.parametrize(
    "content",
    [{"5_0": ["a", "b"]}, {"5_0": {"trajectory": [["a", 0, 0], ["b", 0, 0]]}}, {"instr_id": "5_0", "path": ["a", "b"]}],
)
def test_walks_keyed_by_id_or_alone(tmp_path, content):
    episodes = episodes_of(read_items(save(tmp_path / "split.json", [WALK | {"instructions": ["Go."]}]), "r2r"))
    assert read_trajectories(save(tmp_path / "file.json", content), episodes) == [Trajectory("5_0", ["a", "b"])]
    (tmp_path / "file.json").write_text('{"5_0": ["a"], "5_0": ["a", "b"]}')
    with pytest.raises(InputError, match="repeated episodes: 5_0"):
        read_trajectories(tmp_path / "file.json", episodes)


def test_a_path_of_only_two_ends_is_the_shortest_between_them(root):
    save(root.path / "ends.json", [WALK | {"path": ["e", "f"]}])
    assert root.items("ends.json")[0].path == ("e", "b", "c", "f")
    with pytest.raises(InputError, match="steps from e to f"):  # R4R's paths are not the shortest
        DataRoot(root.path, "r4r").items("ends.json")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            [WALK | {"text": "Go."}],
            "fields are scan, path_id, path, heading, text, and the text belongs under instructions",
        ),
        (
            [{"scene_id": "flat", "path_id": 5}],
            "no 'scan'. Its fields are scene_id, path_id. A record usually has scan,",
        ),
        ([WALK | {"instr_id": "5_0", "instruction": "Go."}, WALK | {"instr_id": "5_1"}], "item 5 has no instruction"),
        ({"episodes": [WALK], "version": 1}, "an object with the fields episodes, version"),
        ([WALK | {"instr_id": "5_0", "instruction": "Go."}] * 2, "repeats the ids 5_0"),
    ],
)
def test_another_shape_is_refused_with_its_fields(root, content, message):
    save(root.path / "odd.json", content)
    with pytest.raises(InputError, match=message):
        root.episodes("odd.json")


def test_a_damaged_or_bottomless_gzip_file_is_refused(tmp_path):
    for content, message in [
        (gzip.compress(b"[]" * 99)[:-9], "not a whole gzip"),
        (gzip.compress(bytes(2**22)) * 40, "unpacks to"),
    ]:
        (tmp_path / "file.json.gz").write_bytes(content)
        with pytest.raises(InputError, match=message):
            read_items(tmp_path / "file.json.gz", "r2r")


def test_a_file_in_the_working_folder_is_not_mistaken_for_the_roots(root, monkeypatch):
    save(root.path / "mine.json", [WALK])
    monkeypatch.chdir(save(root.path / "here/mine.json", [WALK | {"path_id": 6}]).parent)
    assert [item.id for item in root.items("./mine.json")] == ["6"]
    with pytest.raises(InputError, match=r"mine\.json could be"):
        root.items("mine.json")
