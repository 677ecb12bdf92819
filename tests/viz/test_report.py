from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np

from tests.world.drawn import EDGES, PLACES, flat
from vlnkit.viz import Card, draw_map, write_report
from vlnkit.world import Episode, Instruction, Item, Trajectory


def shapes(svg):
    return {shape.get("class"): shape.attrib for shape in ElementTree.fromstring(svg)}


def points(line):
    return np.array([point.split(",") for point in line["points"].split()], dtype=float)


def test_a_map_has_the_graph_and_both_paths_at_one_scale_with_y_up():
    drawn = shapes(draw_map(flat(), "abc", "aebcf"))
    walked = points(drawn["walked"])
    metre = float(drawn["scale"]["d"].partition("h")[2]) / 3
    np.testing.assert_allclose(np.diff(walked, axis=0) / metre, [(3, 0), (-3, -4), (0, -4), (2, 0)], atol=0.01)
    np.testing.assert_array_equal(points(drawn["reference"]), walked[[0, 2, 3]])
    assert walked.min() > 0 and walked.max() < 400
    assert drawn["edges"]["d"].count("L") == len(EDGES)
    for name, place in {"start": walked[0], "goal": walked[3], "stop": walked[4]}.items():
        corner = np.array([drawn[name]["x"], drawn[name]["y"]], dtype=float)
        np.testing.assert_allclose(corner + float(drawn[name]["width"]) / 2, place)


def test_other_floors_are_left_out():
    house = flat(PLACES | {"f": (2, 8, 3)})
    assert shapes(draw_map(house, "abc"))["viewpoints"]["d"].count("M") == 4
    assert shapes(draw_map(house, "abc", "abcf"))["viewpoints"]["d"].count("M") == 5


def test_a_withheld_goal_is_not_drawn():
    assert "goal" not in shapes(draw_map(flat(), "a", "ab"))


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, text):
        self.texts.append(text.strip())


def test_text_in_a_report_stays_text(tmp_path):
    texts = [f"<i>décor & {number}</i>" for number in range(11)]
    title, summary, heading, row, instr_id, instruction, verdict, note, remark, label, name = texts
    house = flat()
    house.name = name
    episode = Episode(instr_id, Item("r2r", "1", name, ("a", "b"), 0.0), Instruction(instruction))
    card = Card(episode, Trajectory(instr_id, ["a"]), house, verdict, {note: remark}, {"a": label})
    write_report(tmp_path / "report.html", title, summary, {heading: {row: {"episodes": 2349, "sr": 59.387}}}, [card])
    page = Page((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert all(any(text in shown for shown in page.texts) for text in texts)
    assert {"SR", "2,349", "59.39"} <= set(page.texts)
    assert not page.tags & {"i", "script", "link", "img"}
