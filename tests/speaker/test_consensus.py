import math

import pytest

from vlnkit import InputError
from vlnkit.metrics.overlap import Corpus
from vlnkit.speaker import Decoding
from vlnkit.speaker.consensus import Consensus, common_phrases


def test_a_phrase_counts_once_for_each_item():
    assert common_phrases([["Go left.", "go"], ["go"]]) == {"go": 1, "left": 0.5, "go left": 0.5}


def test_agreement_is_a_tenth_of_cider_against_the_other_texts():
    texts = ["go to the red hall", "go to the red room now", "leave the red room", "to the hall go"]
    others = [[other for other in texts if other != text] for text in texts]
    # A second set of items gives the phrases unequal rarities, which CIDEr takes from all references.
    references = [*others, ["go to the"], ["the red"], ["nothing"]]
    expected = Corpus([*texts, "a", "b", "c"], references).cider()[:4] / 10
    assert Consensus(common_phrases(references)).agreement(texts) == pytest.approx(expected, abs=1e-6)


def test_without_counts_all_phrases_weigh_the_same():
    assert Consensus({}).agreement(["a b", "a"]) == pytest.approx([math.exp(-1 / 72) / math.sqrt(2) / 4] * 2)


def test_a_repeated_word_counts_as_in_cider():
    # "a a" has the vector (2) and "a b" (1, 1). Clipped at the other's count, they give 1 / (2 sqrt 2) and twice that.
    lesser = 1 / (2 * math.sqrt(2)) / 4
    assert Consensus({}).agreement(["a a", "a b"]) == pytest.approx([lesser, 2 * lesser])


def test_the_most_agreed_texts_come_first_and_differ_where_they_can():
    texts = ["open it", "go up", "go up", "go on"]
    assert Consensus({}).choose(texts, 2) == ["go up", "go on"]
    assert Consensus({}).choose(["go", "go", "..."], 3) == ["go", "...", "go"]


def test_consensus_is_the_same_at_any_batch_size_and_gives_way_to_other_decoding(make_gan, batch):
    gan, plain = make_gan(candidates=4), make_gan()
    together = gan.speak(batch.items * 2, batch.scenes, instructions_per_path=2)[:5]
    assert together == [gan.speak([item], batch.scenes, instructions_per_path=2)[0] for item in batch.items]
    assert all(len(set(item.references)) == 2 for item in together)
    assert gan.speak(batch.items, batch.scenes, beams=2) == plain.speak(batch.items, batch.scenes, beams=2)
    with pytest.raises(InputError, match="as many"):
        Decoding(instructions_per_path=5, candidates=4)
