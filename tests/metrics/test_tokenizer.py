import gzip
import json

import pytest

from vlnkit import InputError
from vlnkit.metrics import tokenize


def test_every_validation_instruction_gets_stanfords_tokens(reference):
    with gzip.open(reference / "ptb_tokens.json.gz") as file:
        items = [item for dataset in json.load(file).values() for item in dataset.values()]
    pairs = [pair for item in items for pair in zip(item["raw"], item["tokens"], strict=True)]
    assert len(pairs) == 2349 + 3521
    assert [(raw, tokens) for raw, tokens in pairs if tokenize(raw) != tokens] == []


# The expected tokens are the output of pycocoevalcap's PTBTokenizer.
@pytest.mark.parametrize(
    ("sentence", "tokens"),
    [
        ("Turn left, then stop.", "turn left then stop"),
        ("Don't pass the child's bed; you cannot.", "do n't pass the child 's bed you can not"),
        ("Wait by the chairs/stools (2nd floor).", "wait by the chairs/stools -lrb- 2nd floor -rrb-"),
        ('Make a U-turn at the "EXIT" sign...', "make a u-turn at the exit sign"),
        ("Walk 3.5 ft. and enter the ste. on the left", "walk 3.5 ft. and enter the ste. on the left"),
        ("Go left.Stop at the décor!", "go left.stop at the décor"),
    ],
)
def test_punctuation_clitics_and_abbreviations(sentence, tokens):
    assert tokenize(sentence) == tokens


def test_line_breaks_are_spaces():
    assert tokenize("Go up.\r\nStop\nthere. ") == "go up stop there"


def test_an_endless_sentence_is_refused():
    with pytest.raises(InputError, match=r"10,002 characters. The limit is 10,000"):
        tokenize("a," * 5001)
