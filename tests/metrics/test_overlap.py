import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from vlnkit.metrics.overlap import Corpus


@pytest.mark.parametrize(("words", "longest"), [(2, 3), (4, 12), (30, 90)])
@pytest.mark.parametrize("seed", range(5))
def test_random_corpora_score_as_in_pycocoevalcap(words, longest, seed):
    random = np.random.default_rng(seed)

    def text():  # few words make repeats, ties in length and n-grams that every item has; some texts are empty
        return " ".join(f"w{word}" for word in random.integers(words, size=random.integers(longest)))

    references = [[text() for _ in range(random.integers(1, 5))] for _ in range(12)]
    sentences = [text() for _ in references]
    theirs = dict(enumerate(references)), {row: [sentence] for row, sentence in enumerate(sentences)}
    corpus = Corpus(sentences, references)
    assert corpus.bleu() == pytest.approx(Bleu(4).compute_score(*theirs, verbose=0)[0], rel=1e-12)
    assert corpus.rouge_l() == pytest.approx(Rouge().compute_score(*theirs)[1], abs=1e-12)
    assert corpus.cider() == pytest.approx(Cider().compute_score(*theirs)[1], abs=1e-12)


@pytest.mark.parametrize(("sentence", "reference"), [("", "go left"), ("go left", ""), ("", "")])
def test_a_corpus_without_words_scores_zero(sentence, reference):
    corpus = Corpus([sentence] * 2, [[reference]] * 2)
    assert [*corpus.bleu()[:2], *corpus.cider()] == pytest.approx([0] * 4, abs=1e-9)
