"""What the report shows of each kind of task, and of a policy's own words."""

import pytest
from selenium.webdriver import ActionChains, Keys

from tests.viz.browser import IDS
from tests.viz.walks import saved, show, write_root, write_walks
from tests.world.drawn import flat, save
from vlnkit import tasks
from vlnkit.metrics import score_trajectory
from vlnkit.viz import Report, episodes_html, plot_episode
from vlnkit.viz.figures import png_of
from vlnkit.world import Decision, Episode, Instruction, Item, Target, Trajectory

HOUSES = {"flat": flat()}
FINDS = [Episode(name, Item("reverie", name, "flat", ("a", "b"), 0.0, target=Target(("b",), "7"))) for name in "1234"]
HINDI = "सीढ़ियों से ऊपर जाएँ। " * 150


def opened(browser, folder, episodes, **runs):
    return browser.open(saved(Report(episodes, HOUSES, runs, score_trajectory), folder), 1280, 720)


def finding(*ends):
    """Each end is the last viewpoint, and perhaps an object."""
    return [Trajectory(one.instr_id, ["a", end[0]], end[1:] or None) for one, end in zip(FINDS, ends, strict=True)]


def test_success_needs_the_right_object_in_every_count(browser, tmp_path):
    opened(browser, tmp_path, FINDS, ours=finding("b7", "b8", "b", "e7"), theirs=finding("b7", "b7", "e", "e"))
    assert browser.texts("#outcome option")[:10] == [
        *(
            "All outcomes (4)",
            "Only B succeeds (1)",
            "Both succeed (1)",
            "Neither succeeds (2)",
            "The walks differ (1)",
        ),
        *("A: Any failure (3)", "A: Success (1)", "A: Wrong object (1)", "A: No object (1)", "A: Missed goal (1)"),
    ]
    assert browser.texts("#count > span")[1] == "ASR 75.0, SPL 75.0, RGS 50.0"


def test_a_run_that_names_no_object_has_no_rgs_and_is_compared_by_place(browser, tmp_path):
    blind = finding("b", "b", "e", "e")
    opened(browser, tmp_path, FINDS, blind=blind)
    assert "RGS" not in browser.one("body").text and browser.texts("#rows .verdict")[0] == "✓Success"
    assert "Success" in episodes_html(FINDS, HOUSES, blind, score_trajectory, most=1)
    opened(browser, tmp_path, FINDS, blind=blind, ours=finding("b7", "b8", "b", "e7"))
    assert browser.texts(".scores [data-heading=RGS]") == ["\N{EN DASH}", "50.00"]
    assert (
        "Both succeed (2)" in browser.texts("#outcome option")
        and "only the right place" in browser.one("#summary").text
    )


def test_a_click_goes_to_each_visit_of_a_loop_in_turn(browser, tmp_path):
    loop = Episode("1", Item("r4r", "1", "flat", tuple("abcba"), 0.0))
    opened(browser, tmp_path, [loop], ours=[Trajectory("1", list("abcba"))])
    steps = []
    for _ in range(3):
        ActionChains(browser, duration=0).click(browser.find_elements("css selector", ".passed")[1]).perform()
        steps += browser.texts("h4")
    assert steps == ["Step 1 of 4 b", "Step 3 of 4 b", "Step 1 of 4 b"]
    assert browser.texts(".scores [data-heading=nDTW]") == ["100.00"]


def test_languages_filter_and_a_long_instruction_leaves_the_map_in_sight(browser, tmp_path, recwarn):
    said = {"hi-IN": HINDI, "en-US": "Go up."}
    episodes = [
        Episode(tag, Item("rxr", tag, "flat", ("a", "b"), 0.0, language=tag), Instruction(said[tag])) for tag in said
    ]
    opened(browser, tmp_path, episodes, ours=[Trajectory("hi-IN", ["a"]), Trajectory("en-US", ["a", "b"])])
    assert browser.texts(".instruction[lang=hi-IN]") == [HINDI.strip()] and browser.boxes("svg")[0][1] < 450
    browser.pick("#language", "en-US")
    assert browser.texts("#count > span") == ["1 of 2 episodes", "SR 100.0, nDTW 100.0"]
    browser.pick("#language", "All")
    browser.one("#search").send_keys("ऊपर")
    assert browser.texts(IDS) == ["hi-IN"]
    png_of(plot_episode(episodes[0], flat()))
    assert not [warning for warning in recwarn if "missing from" in str(warning.message)]


def test_a_dialogue_is_shown_by_turns_with_its_goal_region_and_progress(browser, tmp_path):
    turns = [{"role": "navigator", "message": "Upstairs?"}, {"role": "oracle", "message": "Yes, <b>up</b>."}]
    item = {"inst_idx": 5, "scan": "flat", "target": "towel", "start_pano": {"pano": "a", "heading": 0}}
    item |= {"dialog_history": turns, "planner_path": ["a", "b"], "player_path": ["a"], "end_panos": ["c", "f"]}
    save(write_root(tmp_path) / "CVDN/val_unseen.json", [item])
    browser.open(show(tmp_path, write_walks(tmp_path / "ours.json", {"5": "ab"}), "--task", "cvdn"))
    assert browser.texts(".instruction") == [
        "The goal room contains the towel. Navigator: Upstairs? Oracle: Yes, <b>up</b>."
    ]
    assert len(browser.texts(".turn")) == len(browser.texts("svg .region")) == 2
    assert browser.texts("#columns .number, #rows .number") == ["GP (m)", "4.0"]


def test_a_users_task_shows_its_own_scores(browser, tmp_path, monkeypatch):
    class Pacing(tasks.Task):
        name, selection_score = "pacing", "hop_count"
        score_names, in_metres = ("hop_count", "reach"), ("reach",)

        def measure(self, walk):
            return {"hop_count": len(walk.trajectory.viewpoints) - 1, "reach": walk.length}

    monkeypatch.setitem(tasks.registry._tasks, "pacing", Pacing())
    episode = Episode("1", Item("pacing", "1", "flat", ("a", "b"), 0.0))
    opened(browser, tmp_path, [episode], ours=[Trajectory("1", list("aeb"))])
    assert browser.texts(".scores thead [scope], .result") == [
        "Episodes",
        "HOP-COUNT",
        "REACH (m)",
        "HOP-COUNT 2.0 REACH (m) 8.0",
    ]
    assert browser.texts("#columns .number, #rows .number, .verdict") == ["HOP-COUNT", "2.0"]


def test_a_policys_notes_and_unanswered_steps_are_shown(browser, tmp_path):
    notes = ["The stairs\nare ahead.", "[No choice] Hm.", "[No choice] Hm!"]
    walks = write_walks(write_root(tmp_path) / "ours.json", {"1_0": "ab", "1_1": "a"}, notes=notes, unanswered=2)
    browser.open(show(tmp_path, walks, "--partial"))
    assert browser.one("blockquote").text == notes[0]
    browser.press(Keys.RIGHT)
    assert browser.texts("blockquote") == notes[1:]
    assert browser.texts("[data-heading='Unanswered steps'], .result .badge") == ["2", "2 unanswered steps"]
    browser.pick("#outcome", "Unanswered steps (1)")
    assert browser.texts(IDS) == ["1_0"]


@pytest.mark.parametrize(("moves", "rest"), [({"b": 0.9}, "0.0%"), ({"b": 0.85}, "≤ 5.0%")])
def test_a_move_without_a_recorded_probability_shows_the_most_that_it_can_have(browser, tmp_path, moves, rest):
    episode = Episode("1", Item("r2r", "1", "flat", ("a", "b"), 0.0))
    opened(browser, tmp_path, [episode], ours=[Trajectory("1", ["a"], decisions=[Decision("a", 0.1, moves)])])
    assert browser.texts(".share")[1:] == ["10.0%", rest]


def test_a_difference_that_rounds_to_zero_has_no_sign(browser, tmp_path):
    house = flat({"a": (0, 0, 0), "b": (0, 4, 0), "c": (0, 3.99, 0)}, ["ab", "ac"])
    episodes = [Episode(name, Item("r2r", name, "flat", ("a", "b"), 0.0)) for name in "12"]
    runs = {ends: [Trajectory(name, ["a", end]) for name, end in zip("12", ends, strict=True)] for ends in ("bc", "cb")}
    browser.open(saved(Report(episodes, {"flat": house}, runs, score_trajectory), tmp_path), link="#?score=tl")
    assert browser.texts("#rows .number") == ["0.0", "0.0"]
