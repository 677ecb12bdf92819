import pytest

from tests.world.drawn import flat, save
from vlnkit import InputError
from vlnkit.files import ObjectLists
from vlnkit.files.features.lists import normalize_name

PANORAMA = [["Chairs", "a chair", "lamp"], ["chair", "lamps", "wall"], ["lamp"]] + [[]] * 33


@pytest.mark.parametrize(
    ("name", "normal"),
    [
        ("  The Potted   Plants ", "potted plant"),
        ("coffee#table", "coffee table"),
        ("shelves", "shelf"),
        ("couches", "couch"),
        ("vases", "vase"),
        ("De\u0301cor", "décor"),
        ("glass", "glass"),
        ("white walls", None),
        ("a", None),
    ],
)
def test_names_are_normalised(name, normal):
    assert normalize_name(name) == normal


def test_lists_survive_saving(tmp_path):
    ObjectLists({"flat_a": PANORAMA, "flat_b": [[]] * 36}, {"model": "mine"}).save(tmp_path / "lists.json")
    lists = ObjectLists.from_file(tmp_path / "lists.json")
    assert [lists.names("flat", "a", view) for view in range(4)] == [["chair", "lamp"], ["chair", "lamp"], ["lamp"], []]
    assert (lists.names("flat", "b", 0), lists.source) == ([], {"model": "mine"})
    with pytest.raises(InputError, match="do not cover house flat at c, e, f"):
        lists.require(flat())


def test_statistics_by_hand():
    lists = ObjectLists({"flat_a": PANORAMA, "flat_b": [[]] * 36})
    assert lists.counts() == {"lamp": 3, "chair": 2}
    assert (lists.positive_share(), lists.positive_share(2)) == (3 / 1260, 1 / 1260)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"format_version": 1, "lists": {"flat_a": PANORAMA[:12]}}, "flat_a has 12 object lists"),
        ({"format_version": 1, "lists": {}}, "no object lists"),
        ({"format_version": 2, "lists": 0}, "format version 2"),
        ({"flat_a": PANORAMA}, "missing required field `format_version`"),
    ],
)
def test_a_faulty_file_is_explained(tmp_path, content, message):
    with pytest.raises(InputError, match=f"lists.json.*{message}"):
        ObjectLists.from_file(save(tmp_path / "lists.json", content))
