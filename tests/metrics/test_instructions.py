import math

import pytest

from tests.world.drawn import load
from vlnkit import InputError
from vlnkit.files import DataRoot
from vlnkit.metrics import score_instructions
from vlnkit.metrics.instructions import diversity, group_references
from vlnkit.world import Instruction, Item, Target

VARIED = ["Walk past the red sofa.", "Go up two flights of stairs.", "Wait beside a marble sink."]


@pytest.mark.parametrize("dataset", ["R2R", "REVERIE"])
def test_one_human_against_the_others_equals_pycocoevalcap(real_root, reference, dataset):
    texts = [item.references for item in DataRoot(real_root, dataset.lower()).annotations("val_unseen")]
    texts = [several for several in texts if len(several) > 1]
    recorded = load(reference / "captions.json")[dataset]
    expected = {name.lower().replace("-", "_"): value for name, value in recorded["scores"].items() if name != "METEOR"}
    assert len(texts) == recorded["items"]
    scores = score_instructions([first for first, *_ in texts], [others for _, *others in texts])
    assert scores == pytest.approx(expected, abs=1e-12)


def test_exact_copies_reach_the_top_of_each_scale():
    scores = score_instructions(VARIED, [[text] for text in VARIED])
    assert scores == pytest.approx({f"bleu_{order}": 1 for order in range(1, 5)} | {"rouge_l": 1, "cider": 10})


def test_bleu_is_over_the_corpus_with_empty_and_multi_line_sentences():
    scores = score_instructions(
        ["Walk past\r\nthe red sofa.", "", "Wait beside\na marble sink."], [[text] for text in VARIED]
    )
    assert scores["bleu_1"] == pytest.approx(
        math.exp(1 - 16 / 10)
    )  # 10 right words against 16: only the brevity penalty
    assert scores["rouge_l"] == pytest.approx(2 / 3)
    assert scores["cider"] == pytest.approx(20 / 3)


@pytest.mark.parametrize(
    ("references", "metrics", "message"),
    [
        ([["go"]], ["cider"], "CIDEr needs a corpus"),
        ([[]], ["bleu"], "at least one reference"),
        ([["go"]], ["blue"], "Unknown metrics: blue"),
    ],
)
def test_what_cannot_be_scored_is_refused(references, metrics, message):
    with pytest.raises(InputError, match=message):
        score_instructions(["go"], references, metrics)


def test_diversity_ignores_case_and_punctuation():
    assert diversity(["Go left.", "go left", "go right"]) == pytest.approx(
        {"unique": 2 / 3, "distinct_1": 3 / 6, "distinct_2": 2 / 3}
    )


def test_reverie_references_are_grouped_by_path_and_object_or_by_path():
    texts = {"1_5": "cup", "1_6": "rug", "2_5": "bed"}
    items = [
        Item("reverie", name, "flat", ("a",), 0.0, (Instruction(text),), Target(id=name[-1]))
        for name, text in texts.items()
    ]
    assert group_references(items) == {"1_5": ["cup"], "1_6": ["rug"], "2_5": ["bed"]}
    assert group_references(items, "path") == {"1_5": ["cup", "rug"], "1_6": ["cup", "rug"], "2_5": ["bed"]}
