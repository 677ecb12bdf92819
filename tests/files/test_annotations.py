import pytest

from tests.world.drawn import outline, save, save_lines
from vlnkit import InputError
from vlnkit.files.annotations import read_items, write_items
from vlnkit.world import Instruction, Item, Target
from vlnkit.world.episode import episodes_of

R2R = {
    "distance": 8,
    "scan": "flat",
    "path_id": 5,
    "path": ["a", "b"],
    "heading": 0.5,
    "instructions": ["Go. ", "Run."],
}
PARTS = ["A cup.", "By a jug.", "In a den.", "Near a loo.", "The full text."]
BOX = {"scan": "flat", "image_id": "c", "obj_name": "cup", "heading": 1, "elevation": 0, "target": outline(1, 0)}


def test_r2r_with_duets_token_ids(tmp_path):
    file = save(tmp_path / "file.json", [R2R | {"instr_encodings": [[101, 7, 102], [101, 102]]}])
    instructions = (Instruction("Go. ", (101, 7, 102)), Instruction("Run.", (101, 102)))
    assert read_items(file, "r2r") == [Item("r2r", "5", "flat", ("a", "b"), 0.5, instructions)]


@pytest.mark.parametrize("naming", [{"id": "5_66"}, {}])
def test_a_reverie_item_is_a_path_and_an_object(tmp_path, naming):
    items = read_items(save(tmp_path / "file.json", [R2R | {"objId": 66} | naming]), "reverie")
    assert [episode.instr_id for episode in episodes_of(items)] == ["5_66_0", "5_66_1"]
    assert (items[0].path_id, items[0].target) == ("5", Target(id="66"))


def test_an_original_soon_item_gives_an_episode_for_each_path_and_description(tmp_path):
    record = {"instructions": [PARTS, [*PARTS[:4], "Another."]], "path": [["a", "b", "c"], ["f", "c"]], "bboxes": [BOX]}
    episodes = episodes_of(read_items(save(tmp_path / "train.json", [record]), "soon"))
    assert [(one.instr_id, one.item.path[0], one.instruction.text) for one in episodes] == [
        ("0-0_0", "a", "The full text."),
        ("0-0_1", "a", "Another."),
        ("0-1_0", "f", "The full text."),
        ("0-1_1", "f", "Another."),
    ]
    item = episodes[0].item
    assert (item.scan, item.heading, item.target.name, item.target.viewpoints) == ("flat", 1.52, "cup", ("c",))
    assert item.target.boxes["c"].corners == ((0.8, 0.2), (1.2, 0.2), (1.2, -0.2), (0.8, -0.2))


def test_duets_soon_lines_carry_token_ids_and_labels(tmp_path):
    boxes = [BOX | {"pseudo_label": {"idx": 3, "obj_id": "x"}}, BOX | {"image_id": "b", "pseudo_label": None}]
    record = {
        "path_id": "4-0",
        "scan": "flat",
        "path": ["a", "b", "c"],
        "bboxes": [*boxes, BOX | {"image_id": "f"}],
        "instructions": [{"full": "The full text.", "object": "A cup."}],
        "instr_encodings": [{"full": [101, 9, 102], "object": [101, 102]}],
    }
    [item] = read_items(save_lines(tmp_path / "train_enc.jsonl", [record]), "soon")
    assert (item.id, item.instructions) == ("4-0", (Instruction("The full text.", (101, 9, 102)),))
    assert (item.target.viewpoints, item.target.rows) == (("c", "b", "f"), {"c": 3, "b": None})
    write_items(tmp_path / "again.json", [item])
    assert read_items(tmp_path / "again.json", "soon")[0].target == item.target


@pytest.mark.parametrize(
    ("task", "fields", "target"),
    [
        ("r2r", {"heading": 0.5}, None),
        ("reverie", {"pos_vps": ["b", "c"]}, Target(("b", "c"), id="66")),
        ("soon", {"pos_vps": ["b"], "obj_pseudo_label": {"idx": 2}}, Target(("b",), rows={"b": 2})),
    ],
)
def test_duets_pretraining_lines_have_token_ids_only(tmp_path, task, fields, target):
    record = {"instr_id": "5_66_0", "scan": "flat", "path": ["a", "b"], "instr_encoding": [101, 102]} | fields
    item, _ = read_items(save_lines(tmp_path / "file.jsonl", [record, record]), task)
    assert (item.instructions, item.references, item.target) == ((Instruction(None, (101, 102)),), [], target)


@pytest.mark.parametrize("split", ["val_unseen", "test"])
@pytest.mark.parametrize(("task", "name"), [("r2r", "R2R/R2R_"), ("reverie", "REVERIE/REVERIE_"), ("soon", "SOON/")])
def test_written_items_read_back_unchanged(demo_root, tmp_path, task, name, split):
    split = "val_unseen_house" if (task, split) == ("soon", "val_unseen") else split
    items = read_items(demo_root / f"{name}{split}.json", task)
    write_items(tmp_path / "file.json", items)
    assert read_items(tmp_path / "file.json", task) == items


@pytest.mark.parametrize(
    ("task", "records", "message"),
    [
        ("r2r", [], "holds no items"),
        ("r2r", [R2R, R2R], "repeats the ids 5"),
        ("r2r", [R2R | {"heading": None}], "item 5 has no 'heading'"),
        ("r2r", [R2R | {"scan": None}], "item 5 has no 'scan'"),
        ("r2r", [R2R | {"path": [["a"], ["b"]]}], "item 5 has a 'path' that is not a list of viewpoints"),
        ("r2r", [R2R | {"instr_encodings": [[101]]}], "item 5 has 2 instructions but 1 'instr_encodings'"),
        ("r2r", [R2R | {"objId": 66}], "belongs to REVERIE, not R2R"),
        ("reverie", [R2R], "no 'objId'"),
        ("soon", [R2R], "no 'bboxes'"),
    ],
)
def test_a_faulty_item_is_named(tmp_path, task, records, message):
    with pytest.raises(InputError, match=f"file.json.*{message}"):
        read_items(save(tmp_path / "file.json", records), task)
