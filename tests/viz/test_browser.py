"""The report, used as a person would in a real browser."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image
from selenium.webdriver import Keys

from tests.viz.browser import IDS
from tests.viz.walks import OURS, UPSTAIRS, saved, show, write_root, write_walks
from tests.world.drawn import flat
from vlnkit.metrics import score_trajectory
from vlnkit.viz import Report
from vlnkit.world import Decision, Episode, Instruction, Item, Target, Trajectory

MARKUP = "</script><!--<script><u>$title &amp; décor \"'"


def test_the_table_sorts_searches_and_filters(browser, alone):
    browser.open(alone)
    assert browser.texts(".scores td")[:6] == ["4", "9.75", "3.75", "75.00", "50.00", "42.31"]
    assert browser.texts("#rows .verdict") == ["✓Success", "✓Success", "↷Passed goal", "✗Missed goal"]
    browser.one("#columns .number button").click()
    assert browser.texts(IDS) == ["1_2", "1_3", "1_0", "1_1"]
    browser.press(Keys.ENTER)  # the button keeps the focus
    assert browser.texts("#rows .number") == ["100.0", "69.2", "0.0", "0.0"]
    browser.press("/")
    browser.press("STAIRS stop")
    assert browser.texts(IDS) == ["1_0", "1_3"]
    assert browser.texts("#count > span") == ["2 of 4 episodes", "SR 50.0, SPL 34.6"]
    browser.pick("#outcome", "Any failure (1)")  # of the two that the search found
    assert browser.texts(IDS) == ["1_3"] and browser.texts("h2") == ["1_3 in flat"]
    browser.one("#search").send_keys(' "the stop"')
    assert browser.texts("#count") == ["0 of 4 episodes"] and browser.one("#episode").text == "No episode matches."
    browser.one("#list").send_keys(Keys.DOWN, Keys.RIGHT)


def test_the_keyboard_steps_through_a_walk_with_its_probabilities_and_captions(browser, alone):
    browser.open(alone)
    assert browser.texts(".choices li") == [
        "1 90° right, 3.0 m taken view 15 from a 70.0%",
        "2 Ahead, 4.0 m reference view 12 from a 20.0%",
        "■ Stop 10.0%",
    ]
    browser.press(Keys.RIGHT)
    assert browser.texts(".choices .taken .words") == ["127° left, 5.0 m"]
    browser.one("summary").send_keys(Keys.ENTER)
    assert browser.texts("details td")[:3] == ["view 27 from e", "view 15 from e", "view 3 from e"]
    assert browser.texts("[aria-pressed=true]") == ["1"]
    browser.press(*[Keys.RIGHT] * 5)
    assert browser.texts("h4") == ["Step 3 of 3 c"] and browser.texts("[aria-pressed=true]") == ["2"]
    assert browser.texts(".choices li")[0] == "■ Stop taken goal 60.0%"
    browser.press("jjk")
    assert browser.texts("h2") == ["1_1 in flat"] and browser.texts(".share") == []
    browser.open(alone, link="#1_2").pick("#score", "TL")
    assert browser.texts("[aria-selected=true] :is(.id, .number)") == ["1_2", "14.0"]


def test_the_map_has_one_floor_at_one_scale_with_y_up(browser, alone):
    def hops(name):
        path = browser.one(f"path[class='{name}']").get_attribute("d")
        points = np.array(path.translate(str.maketrans("ML,", "   ")).split(), float).reshape(-1, 2, 2)
        metre = float(browser.one("path.scale").get_attribute("d").partition("h")[2]) / 3
        return ((points[:, 1] - points[:, 0]) / metre * (1, -1)).round(6).tolist()

    browser.open(alone)
    assert (hops("walked"), hops("reference")) == ([[3, 0], [-3, 4], [0, 4]], [[0, 4], [0, 4]])
    assert len(hops("viewpoints")) == 3 and browser.texts(".stairs text") == ["to floor 2"]
    browser.one("[aria-label='Floor 2']").click()
    assert (hops("walked"), hops("walked elsewhere")) == ([[0, 4]], [[3, 0], [-3, 4]])
    assert hops("edges") == [[2, 0], [-2, 0]]


def test_a_jump_and_the_way_back_are_explained(browser, tmp_path):
    episode = Episode("1_0", Item("r2r", "1", "flat", ("b", "c"), 0.0))
    decisions = [Decision("b", 0.3, {"e": 0.7}), Decision("e", 0, {"c": 0.995, "f": 0.005}), Decision("c", 0, {"f": 1})]
    walk = Trajectory("1_0", list("bebcb"), decisions=decisions)
    browser.open(saved(Report([episode], {"flat": flat()}, {"run": [walk]}, None), tmp_path))
    steps = []
    for _ in range(4):
        browser.press(Keys.RIGHT)
        steps.append(" ".join(browser.texts(".choices .taken .what, .aside")))
    assert "8.5 m taken reference Seen earlier, and not a neighbour Other places on its map: 0.5%" in steps[0]
    assert "a place that it chose earlier" in steps[1]
    assert steps[2].startswith("Stop taken") and "step limit. It then goes back" in steps[2]
    assert "where it was likeliest to stop" in steps[3]


def test_two_files_stand_side_by_side(browser, compared):
    browser.open(compared)
    assert browser.texts(".scores tbody th") == ["Aours/walks.json", "Btheirs/walks.json * pre-explored"]
    assert "In 1 of the episodes of theirs/walks.json, the agent had trained" in browser.texts(".warning")[0]
    assert browser.texts("article.run-B .badge") == ["* pre-explored"] and not browser.texts("article.run-A .badge")
    left, right = (browser.one(f"article.run-{letter} .map").rect for letter in "AB")
    assert left["y"] == right["y"] and left["x"] + left["width"] < right["x"]
    browser.one("#columns .number button").click()
    assert browser.texts("#rows .number") == ["-69.2", "0.0", "+81.8"]
    assert browser.texts("#count > span") == ["3 episodes", "ASR 66.7, SPL 56.4", "BSR 66.7, SPL 60.6 * pre-explored"]
    assert browser.texts(".scores [data-heading=SPL]") == ["56.41", "60.61"]
    assert "Only the 3 of 4 episodes that both runs have" in browser.one("#summary").text
    for choice, ids in {"Only A": ["1_0"], "Only B": ["1_2"], "Both": ["1_1"], "The walks": ["1_0", "1_2"]}.items():
        browser.pick("#outcome", choice)
        assert browser.texts(IDS) == ids


def test_a_test_split_has_walks_but_no_scores_or_goal(browser, tmp_path):
    root = write_root(tmp_path)
    browser.open(show(root, write_walks(root / "ours.json", OURS), "--split", "test"))
    assert "withheld" in browser.one("#summary").text
    assert browser.texts(".scores td") == ["4"] and browser.texts("#rows .number") == ["3", "2", "3", "1"]
    assert browser.texts("svg .goal") == [] and len(browser.texts("svg .stop")) == 1


@pytest.mark.parametrize(("scheme", "ink"), [("light", "rgba(27, 31, 39, 1)"), ("dark", "rgba(229, 232, 238, 1)")])
def test_a_phone_needs_no_sideways_scrolling(browser, compared, scheme, ink):
    browser.open(compared, width=360, scheme=scheme)
    assert browser.execute_script("const page = document.documentElement; return page.scrollWidth <= page.clientWidth")
    assert browser.one("article.run-B .map").rect["width"] > 300
    assert browser.one("h1").value_of_css_property("color") == ink


def test_markup_in_any_text_stays_text(browser, tmp_path):
    root = write_root(tmp_path, [f"say {MARKUP}"], f"id {MARKUP}", f"see {MARKUP}")
    walks = {f"id {MARKUP}_0": "ab"}
    files = [write_walks(root / folder / "script><u>.json", walks) for folder in ("a<", "b<")]
    browser.open(show(root, *files))
    assert browser.texts(".instruction, .run-A .caption") == [f"say {MARKUP}", f"see {MARKUP}", f"see {MARKUP}"]
    assert browser.texts(IDS) == [*walks] and browser.texts("h3")[0] == "Aa</script><u>.json"
    browser.one("#search").send_keys("<u>")
    browser.refresh()
    assert browser.texts("h2") == [f"id {MARKUP}_0 in flat"] and browser.texts("u") == []

    house = flat({MARKUP: (0, 0, 0), "b": (0, 4, 0)}, [f"{MARKUP}b"])
    house.name = MARKUP
    item = Item("reverie", "1", MARKUP, house.viewpoints, 0.0, target=Target(("b",), MARKUP, MARKUP))
    texts = {"title": MARKUP, "summary": MARKUP, "tables": {MARKUP: {MARKUP: {"sr": 1}}}}
    texts |= {"notes": {"1": {MARKUP: MARKUP}}, "labels": {MARKUP: {"b": MARKUP}}}
    walk = Trajectory("1", [MARKUP], MARKUP, notes=[MARKUP])
    report = Report([Episode("1", item)], {MARKUP: house}, {"run": [walk]}, None, **texts)
    browser.open(saved(report, tmp_path))
    places = "h1, #summary, .scores tr > :first-child, h2, .note, h4, .label, .result, #house :last-child, blockquote"
    assert [MARKUP in text for text in browser.texts(places)] == [True] * 12
    assert browser.title == MARKUP and browser.texts("u") == []


def test_a_long_table_draws_only_the_rows_in_sight_also_in_a_notebooks_frame(browser, tmp_path):
    item = Item("r2r", "1", "flat", ("a", "b"), 0.0)
    episodes = [Episode(f"1_{number}", item, Instruction(MARKUP)) for number in range(3000)]
    walks = [Trajectory(episode.instr_id, ["a"]) for episode in episodes]
    report = Report(episodes, {"flat": flat()}, {"run": walks}, score_trajectory)
    (tmp_path / "notebook.html").write_text(f'<meta charset="utf-8">{report._repr_html_()}', encoding="utf-8")
    browser.open(tmp_path / "notebook.html").switch_to.frame(0)
    browser.one("#list").send_keys(Keys.END)
    assert browser.texts(IDS)[-1] == "1_2999" and len(browser.texts(IDS)) < 60
    assert browser.texts("h2, .instruction") == ["1_2999 in flat", MARKUP]
    row, view = browser.one("[aria-selected=true]").rect, browser.one("#list").rect
    assert view["y"] < row["y"] <= view["y"] + view["height"] - row["height"]


def test_a_pin_on_the_panorama_stands_on_the_view_that_shows_its_viewpoint(browser, tmp_path):
    views = np.broadcast_to(7 * np.arange(36, dtype=np.uint8)[:, None, None, None], (36, 48, 64, 3))
    episode = Episode("1", Item("r2r", "1", "flat", ("a", "e"), heading=5.0))
    runs = {"run": [Trajectory("1", ["a", "e"])]}
    browser.open(saved(Report([episode], {"flat": flat(UPSTAIRS)}, runs, None, camera=lambda *_: views), tmp_path))
    pin = browser.one(".panorama .taken").rect
    screen = Image.open(BytesIO(browser.get_screenshot_as_png())).convert("L")
    assert screen.getpixel((pin["x"] + pin["width"] / 2, pin["y"] - 20)) == pytest.approx(7 * 15, abs=2)
