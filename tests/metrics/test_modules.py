import pytest
from pycocoevalcap.cider.cider import Cider

from tests.world.drawn import flat
from vlnkit.metrics import InstructionScores, NavigationScores
from vlnkit.world import Episode, Item, Trajectory


@pytest.mark.parametrize("batches", [[slice(3)], [slice(1), slice(0), slice(1, 3)]])
def test_navigation_scores_are_means_over_episodes_in_any_batches(batches):
    episodes = [Episode(f"1_{number}", Item("r2r", "1", "flat", ("a", "b", "c"), 0.0)) for number in range(3)]
    walks = [Trajectory(f"1_{number}", list(walk)) for number, walk in enumerate(("abc", "aebc", "a"))]
    metric = NavigationScores("r2r")
    for rows in batches:
        metric.update(walks[rows], episodes[rows], {"flat": flat()})
    scores = {name: metric.compute()[name].item() for name in ("episodes", "tl", "sr", "spl")}
    assert scores == pytest.approx({"episodes": 3, "tl": 20 / 3, "sr": 200 / 3, "spl": (100 + 800 / 12) / 3})


@pytest.mark.parametrize("batches", [[slice(3)], [slice(1), slice(0), slice(1, 2), slice(2, 3)]])
def test_cider_is_over_the_corpus_in_any_batches(batches):
    sentences = ["walk past the sofa", "go up the stairs", "wait by the décor"]
    references = [["walk past the red sofa", "pass the sofa"], ["climb the stairs"], ["stop by the décor"]]
    metric = InstructionScores()
    for rows in batches:
        metric.update(sentences[rows], references[rows])
    expected = Cider().compute_score(dict(enumerate(references)), {row: [text] for row, text in enumerate(sentences)})
    assert metric.compute()["cider"].item() == pytest.approx(expected[0])
    assert expected[0] > 1
    assert metric.compute()["episodes"] == 3
