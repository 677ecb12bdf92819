"""Nothing that the report shows is cut, hidden or off the screen."""

import math
from itertools import combinations

import numpy as np
import pytest

from tests.viz.walks import saved
from tests.world.drawn import flat
from vlnkit.metrics import score_trajectory
from vlnkit.viz import Report
from vlnkit.world import Decision, Episode, Instruction, Item, Trajectory

CUT = """return [...document.querySelectorAll(arguments[0])]
    .filter((one) => one.scrollWidth > one.clientWidth).map((one) => one.textContent)"""
NARROWED = """const width = (menu) => menu.getBoundingClientRect().width;
    return [...document.querySelectorAll('select')].filter((menu) => {
        const shown = width(menu);
        menu.style.cssText = 'flex: none; max-width: none';
        return width(menu) > shown + 1;
    }).map(({ id }) => id)"""
LONG_NAMES = [f"a_long_name_for_a_run_that_only_differs_at_its_very_end_{end}.json" for end in "12"]


def long_report(names, **options):
    item = Item("r2r", "1", "flat", ("a", "b"), 0.0)
    said = Instruction("Walk past the sofa, and turn left. " * 4)
    episodes = [Episode(f"1000_{number}", item, said) for number in range(1200)]
    decisions = [Decision("a", 0.1, {"b": 0.9}), Decision("b", 1, {})]
    walks = [Trajectory(episode.instr_id, ["a", "b"], decisions=decisions) for episode in episodes]
    return Report(episodes, {"flat": flat()}, dict.fromkeys(names, walks), score_trajectory, **options)


@pytest.mark.parametrize("runs", [1, 2])
def test_no_score_name_menu_or_arrow_is_cut(browser, tmp_path, runs):
    page = saved(long_report(LONG_NAMES[:runs]), tmp_path)
    for width in (360, 1024, 1280):
        browser.open(page, width, link="#?score=ne&sort=" + ("score", "difference")[runs - 1])
        assert browser.execute_script(CUT, "html, .scores, h3, #columns *, #rows :is(.id, .run, .verdict)") == []
        assert all(right <= width for _, _, right, _ in browser.boxes(".scores td"))
        assert browser.execute_script(NARROWED) == []


def test_probabilities_are_on_the_first_screen_however_much_the_summary_says(browser, tmp_path):
    tables = {name: {"A": {"sr": 1}, "B": {"sr": 2}} for name in ("First", "Second", "Third")}
    report = long_report(["A", "B"], summary="In short.\n\n" + "At length. " * 100, tables=tables)
    browser.open(saved(report, tmp_path), 1280, 720)
    assert [bottom < 720 for *_, bottom in browser.boxes(".choices li:first-child")] == [True, True]
    assert browser.texts("footer thead th:first-child") == ["Second", "Third"]


def test_every_pin_is_inside_the_map_and_clear_of_the_others(browser, tmp_path):
    # Five neighbours stand within centimetres of each other, and two lie far outside the walk's frame.
    places = {"a": (0, 0, 0), "b": (0, 2, 0), "y": (0, 60, 0), "z": (1, 61, 0)}
    places |= {name: (0.01 * number, 2.1, 0) for number, name in enumerate("cdef")} | {"g": (0, 0.02, 0)}
    house = flat(places, [f"a{name}" for name in places if name != "a"])
    episode = Episode("1", Item("r2r", "1", "flat", ("a", "b"), 0.0))
    views = np.zeros((36, 48, 64, 3), np.uint8)
    report = Report([episode], {"flat": house}, {"run": [Trajectory("1", ["a", "b"])]}, None, camera=lambda *_: views)
    browser.open(saved(report, tmp_path))
    for area, selector in {"svg": "svg .pin circle", ".panorama > div": ".panorama .pin"}.items():
        (frame,), pins = browser.boxes(area), browser.boxes(selector)
        assert len(pins) == 8
        assert all(
            frame[0] <= pin[0] and frame[1] <= pin[1] and pin[2] <= frame[2] and pin[3] <= frame[3] for pin in pins
        )
        assert all(math.dist(one[:2], other[:2]) >= one[2] - one[0] for one, other in combinations(pins, 2))
