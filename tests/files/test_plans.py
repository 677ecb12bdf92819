import numpy as np
import pytest

from vlnkit import InputError
from vlnkit.files.plans import read_plan
from vlnkit.world import House

CSV = "viewpoint,x,y,heading,links\nhall,0,0,0,living room;010\nliving room,0,4.5,90,\n010,-3,0,-90,hall\n"
YAML = """
hall: {x: 0, y: 0, heading: 0, links: [living room, 010]}
living room:
  x: 0
  y: 4.5
  heading: 90
  links:
010: {x: -3, y: 0, heading: 270, links: hall}
"""


def read(tmp_path, text, name="home.csv"):
    (tmp_path / name).write_text(text, encoding="utf-8", newline="")
    return read_plan(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("home.csv", CSV),
        ("home.yaml", YAML),
        ("home.csv", "\ufeffMy flat\r\n\r\n" + CSV.replace("heading", " Heading ").replace("\n", "\r\n") + ",,,,\r\n"),
        ("home.csv", CSV.replace(";", "|").replace(",", ";").replace("4.5", "4,5")),
        ("home.tsv", CSV.replace(",", "\t").replace(";", ", ")),
    ],
)
def test_a_plan_becomes_a_house_that_can_be_saved(tmp_path, name, text):
    house = House.from_file(read(tmp_path, text, name).save(tmp_path))
    assert (house.name, house.viewpoints) == ("home", ("hall", "living room", "010"))
    assert house.positions.tolist() == [[0, 0, 1.5], [0, 4.5, 1.5], [-3, 0, 1.5]]
    assert house.adjacent.astype(int).tolist() == [[0, 1, 1], [1, 0, 0], [1, 0, 0]]
    np.testing.assert_allclose(house.rotations @ (0, 0, 1), [[0, 1, 0], [1, 0, 0], [-1, 0, 0]], atol=1e-12)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "", "needs a header line"),
        ("a.csv", CSV.replace("heading", "yaw"), "needs a header line"),
        ("a.csv", CSV.replace("4.5", "4.5 m"), "line 3: y of living room must be a plain number of metres"),
        ("a.csv", CSV.replace("4.5", "nan"), "line 3: y of living room"),
        ("a.csv", CSV.replace("4.5", "4,5"), "line 3"),
        ("a.csv", CSV.replace(";", ","), "line 2 has more cells"),
        ("a.csv", CSV.replace(";010", ";10"), "line 2: hall links to '10'"),
        ("a.csv", CSV.replace("living room;", ""), "no links lead from hall to living room"),
        ("a.csv", CSV.replace("4.5", "0"), "same position"),
        ("a.csv", CSV + "hall,1,1,0,\n", "line 5: hall is listed twice"),
        ("a.csv", CSV + "../up,1,1,0,hall\n", "cannot name a picture"),
        pytest.param("a.csv", CSV + "a,0,0,0,\n" * 2000, "2 to 2,000 viewpoints", id="many"),
        pytest.param("a.yaml", YAML * 10_000, "The limit", id="long"),
        ("a.yaml", YAML + "hall: {x: 1, y: 1, heading: 0}", "line 9: hall is listed twice"),
        ("a.yaml", YAML.replace("links: hall", "link: hall"), "unknown or repeated field 'link'"),
        ("a.yaml", YAML.replace("x: -3", "x: -3, z: 4"), "z of hall"),
        ("a.yaml", "- hall\n- kitchen", "write each viewpoint like"),
        ("a.yaml", "hall: {x: 0", "not valid YAML"),
    ],
)
def test_faults_are_explained(tmp_path, name, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text, name)
