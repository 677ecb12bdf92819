import pytest

from tests.world.drawn import flat
from vlnkit.errors import InputError
from vlnkit.viz import Report
from vlnkit.world import Episode, Item, Trajectory

EPISODES = [Episode(f"1_{number}", Item("r2r", "1", "flat", ("a", "b"), 0.0)) for number in range(2)]
WALK = Trajectory("1_0", ["a"])


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        (dict.fromkeys("abc", (WALK,)), "was given 3"),
        ({"ours": [Trajectory("2_0", ["a"])]}, "ours has trajectories for unknown episodes: 2_0"),
        ({"ours": [WALK, WALK]}, "at most one for each episode"),
        ({"ours": [WALK], "theirs": [Trajectory("1_1", ["a"])]}, "ours and theirs have no episode in common"),
        ({"ours": []}, "at least one trajectory"),
    ],
)
def test_runs_that_the_page_would_misstate_are_refused(runs, message):
    with pytest.raises(InputError, match=message):
        Report(EPISODES, {"flat": flat()}, runs, None)


def test_saving_replaces_an_earlier_report_and_nothing_else(tmp_path):
    report, page = Report(EPISODES, {"flat": flat()}, {"ours": [WALK]}, None), tmp_path / "page.html"
    page.write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        report.save(page)
    assert page.read_text() == "mine"
    report.save(page, overwrite=True)
    report.title = "Again"
    report.save(page)
    assert "<title>Again</title>" in page.read_text(encoding="utf-8")
