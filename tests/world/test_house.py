import gzip
import json
import math
import weakref

import numpy as np
import pytest

from tests.world.drawn import connectivity, flat, save
from vlnkit import InputError
from vlnkit.world import House, Houses


def test_candidates_equal_the_simulators_at_every_viewpoint(real_root, reference):
    houses = Houses(real_root / "connectivity")
    with gzip.open(reference / "candidates.jsonl.gz") as lines:
        records = [json.loads(line) for line in lines]
    found, expected = [], []
    for record in records:
        candidates = houses[record["scan"]].candidates(record["viewpoint"])
        assert [one[:2] for one in candidates] == [(one["viewpointId"], one["pointId"]) for one in record["candidates"]]
        found += [one[2:] for one in candidates]
        expected += [(one["normalized_heading"], one["normalized_elevation"]) for one in record["candidates"]]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-6)
    assert len(records) == sum(len(houses[name]) for name in houses.names()) == 10_567


def test_headings_start_at_plus_y_and_grow_clockwise():
    places = {"o": (0, 0, 0), "w": (-1, 0, 0), "s": (0, -1, 0), "e": (1, 0, 0), "n": (0, 1, 0)}
    candidates = flat(places, ("on", "oe", "os", "ow")).candidates("o")
    assert [(one.viewpoint, one.view_index) for one in candidates] == [("n", 12), ("e", 15), ("s", 18), ("w", 21)]
    assert [math.degrees(one.heading) for one in candidates] == pytest.approx([0, 90, 180, 270])


def test_a_neighbour_below_is_in_the_lowest_row_and_one_above_in_the_highest():
    stairs = flat({"a": (0, 0, 1), "b": (1, 0, 0)}, ("ab",))
    assert stairs.candidates("a") == [("b", 3, pytest.approx(math.pi / 2), pytest.approx(-math.pi / 4))]
    assert stairs.candidates("b")[0].view_index == 24 + 9


def test_excluded_viewpoints_are_dropped_with_their_edges(tmp_path):
    records = connectivity()
    records[3]["included"] = False
    house = House.from_file(save(tmp_path / "flat_connectivity.json", records))
    assert (house.name, house.viewpoints) == ("flat", ("a", "b", "c", "f"))
    assert [one.viewpoint for one in house.candidates("a")] == ["b"]


def test_shortest_paths_and_distances():
    house = flat()
    assert house.shortest_path("e", "f") == ("e", "b", "c", "f")
    assert house.distances[house.index("e")].tolist() == [3, 5, 9, 0, 11]


def test_viewpoints_in_one_place_stay_joined():
    house = flat({"a": (0, 0, 0), "b": (0, 0, 0), "c": (0, 2, 0)}, ("ab", "bc"))
    assert house.shortest_path("a", "c") == ("a", "b", "c")


def test_a_viewpoint_without_edges_has_no_candidates_and_no_path():
    house = flat(edges=("ab",))
    assert house.candidates("f") == []
    assert flat(edges=()).candidates("a") == []
    with pytest.raises(InputError, match="No path leads from a to f"):
        house.shortest_path("a", "f")


def test_an_agent_faces_the_view_that_showed_where_it_went():
    # 15 degrees rounds up to column 1. From e, b lies at atan2(-3, 4) = 323 degrees, in column 11.
    assert flat().views_along(["a", "e", "e", "b"], math.radians(15)) == [13, 15, 15, 23]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"unobstructed": [True]}, "viewpoint a has 1 'unobstructed' flags"),
        ({"pose": [0, 0, 0]}, r"length >= 16 - at `\$.pose`"),
        ({"image_id": "b"}, "lists a viewpoint twice"),
        ({"pose": ["nan"] * 16}, "not a finite number"),
    ],
)
def test_a_faulty_file_is_explained(tmp_path, change, message):
    records = connectivity()
    records[0] |= change
    with pytest.raises(InputError, match=message):
        House.from_file(save(tmp_path / "flat_connectivity.json", records))


def test_houses_forget_their_tables_beyond_a_budget_and_find_them_again(monkeypatch):
    monkeypatch.setattr("vlnkit.world.house.MOST_PAIRS", 2 * 5 * 5)
    houses = [flat() for _ in range(3)]
    tables = [weakref.ref(house.distances) for house in houses]
    assert [table() is not None for table in tables] == [False, True, True]
    assert houses[0].shortest_path("e", "f") == ("e", "b", "c", "f")
