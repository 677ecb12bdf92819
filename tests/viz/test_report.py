import pytest

from tests.world.drawn import flat
from vlnkit.errors import InputError
from vlnkit.viz import Report
from vlnkit.world import Episode, Item, Trajectory

WALK = Trajectory("1_0", ["a"])


@pytest.mark.parametrize(
    ("runs", "message"),
    [
        (dict.fromkeys("abc", (WALK,)), "was given 3"),
        ({"ours": [Trajectory("2_0", ["a"])]}, "ours has trajectories for unknown episodes: 2_0"),
        ({"ours": [WALK, WALK]}, "at most one for each episode"),
        ({"ours": []}, "at least one trajectory"),
    ],
)
def test_runs_that_the_page_would_misstate_are_refused(runs, message):
    with pytest.raises(InputError, match=message):
        Report([Episode("1_0", Item("r2r", "1", "flat", ("a", "b"), 0.0))], {"flat": flat()}, runs, None)
