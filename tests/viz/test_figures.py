import math
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.figure import Figure

from tests.viz.walks import UPSTAIRS
from tests.world.drawn import EDGES, PLACES, flat
from vlnkit import viz
from vlnkit.errors import InputError
from vlnkit.metrics import score_trajectory
from vlnkit.world import Episode, Instruction, Item, Target, Trajectory

FORMULA = r"Pay $5 \oops{ and $6"  # which matplotlib cannot draw as one


def drawn(ax):
    """Give the viewpoints that each named line passes through."""
    names = {place[:2]: name for name, place in PLACES.items()}
    lines = {line.get_gid(): line.get_xydata() for line in ax.get_lines() if line.get_gid() not in (None, "scale")}
    return {gid: "".join(names.get(tuple(point), " ") for point in points).strip() for gid, points in lines.items()}


def test_a_trajectory_has_the_graph_start_goal_and_both_paths_at_one_scale_with_y_up(tmp_path):
    figure = viz.plot_trajectory(flat(), "abc", "aebcf")
    (ax,) = figure.axes
    lines = drawn(ax)
    assert sorted(map(sorted, lines.pop("edges").split())) == sorted(map(sorted, EDGES))
    ends = {"start": "a", "goal": "c", "stop": "f"}
    assert lines == {"viewpoints": "abcef", "reference": "ab bc", "agent": "ae eb bc cf"} | ends
    figure.savefig(tmp_path / "figure.pdf")
    right, up = ax.transData.transform([(1, 0), (0, 1)]) - ax.transData.transform((0, 0))
    assert right[0] > 0 and right[0] == pytest.approx(up[1])
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["Reference", "Agent", "Start", "Goal"]


def test_each_floor_that_the_paths_touch_gets_a_panel():
    assert [ax.get_title() for ax in viz.plot_trajectory(flat(UPSTAIRS), "ab").axes] == ["Floor 1 of 2"]
    below, above = map(drawn, viz.plot_trajectory(flat(UPSTAIRS), "abc", "aebcf").axes)
    assert (below["viewpoints"], below["agent"], below["start"]) == ("abe", "ae eb bc", "a")
    assert (above["viewpoints"], above["agent"], above["goal"]) == ("cf", "bc cf", "c")
    assert "goal" not in below and "start" not in above
    assert len(viz.plot_trajectory(flat(UPSTAIRS)).axes) == 2


def test_several_agents_fit_into_ones_own_axes():
    left, right = Figure().subplots(1, 2)
    figure = viz.plot_trajectory(flat(UPSTAIRS), "ab", {"Ours": "abc", "Theirs": "ae"}, margin=math.inf, ax=right)
    assert figure.axes == [left, right] and not left.get_lines()
    assert (drawn(right)["ours"], drawn(right)["theirs"], drawn(right)["viewpoints"]) == ("ab bc", "ae", "abcef")


def test_goals_are_the_targets_viewpoints_and_withheld_ones_are_not_drawn():
    seen = Item("reverie", "1", "flat", ("a", "b", "c"), 0.0, target=Target(("c", "f"), "7"))
    assert drawn(viz.plot_episode(Episode("1_0", seen), flat()).axes[0])["goal"] == "cf"
    withheld = Episode("2_0", Item("r2r", "2", "flat", ("a",), 0.0))
    lines = drawn(viz.plot_episode(withheld, flat(), Trajectory("2_0", ["a"])).axes[0])
    assert lines.keys() == {"edges", "viewpoints", "start", "stop"}


def test_an_unknown_viewpoint_is_named():
    with pytest.raises(InputError, match="Ours: House flat has no viewpoint x"):
        viz.plot_trajectory(flat(), "ab", {"Ours": "ax"})


def test_text_is_never_a_formula():
    for figure in (
        viz.plot_trajectory(flat(), "ab", {FORMULA: "ae"}, title=FORMULA, labels={"a": FORMULA}),
        viz.plot_selection_matrix([[True]], [FORMULA], title=FORMULA),
    ):
        assert figure._repr_png_().startswith(b"\x89PNG")
        assert figure.get_suptitle() == FORMULA


def test_a_selection_matrix_colours_pairs_as_its_legend_says():
    figure = viz.plot_selection_matrix([[1, 0, 1], [0, 0, 0], [1, 0, 1]], ["bed", "", "bed, lamp"])
    (image,), legend = figure.axes[0].get_images(), figure.legends[0]
    keys = zip(legend.get_patches(), legend.get_texts(), strict=True)
    names = {patch.get_facecolor(): text.get_text()[0] for patch, text in keys}
    rows = ["".join(names[tuple(colour)] for colour in row) for row in image.to_rgba(image.get_array())]
    assert rows == ["SOP", "OSO", "POS"]  # same view, other pair, positive pair
    with pytest.raises(InputError, match="square"):
        viz.plot_selection_matrix(np.ones((2, 3)))
    with pytest.raises(InputError, match="1 labels for 2"):
        viz.plot_selection_matrix(np.ones((2, 2)), ["bed"])


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, text):
        self.text += text


def test_a_notebook_gets_the_first_episodes_with_their_outcomes_and_their_text_as_text():
    item = Item("r2r", "1", "flat", ("a", "b", "c"), 0.0)
    episodes = [Episode(f"<i>{number}</i>", item, Instruction("<u>Go</u> & stop")) for number in range(3)]
    walks = [Trajectory(one.instr_id, list("aebcf"), pre_explored=True) for one in episodes]
    page = Parsed(viz.episodes_html(episodes, {"flat": flat()}, walks, score_trajectory, most=2))
    assert page.tags.count("img") == 2 and not {"i", "u"} & set(page.tags)
    assert "<i>1</i>flat · Success · TL (m) 14.0 · NE (m) 2.0 · SPL 57.1 · pre-explored<u>Go</u> & stop" in page.text
    assert page.text.endswith("The first 2 of 3 episodes.")
