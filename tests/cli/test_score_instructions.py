import json

import pytest

from tests.world.drawn import save
from vlnkit.cli.main import main

TEXTS = {"1_5": "Fetch the red cup", "1_6": "Shake out that rug", "2_5": "Make my bed today"}
ITEMS = [
    {"id": name, "objId": 5, "scan": "flat", "path": ["a", "b"], "heading": 0, "instructions": [text]}
    for name, text in TEXTS.items()
]


@pytest.fixture
def run(tmp_path, capsys):
    """Score a file's text in a root that holds annotations and nothing else."""
    save(tmp_path / "REVERIE/REVERIE_val_unseen.json", ITEMS)

    def run(text, *options):
        (file := tmp_path / "spoken.json").write_text(text)
        main(["score-instructions", str(file), "--root", str(tmp_path), "--task", "reverie", "--json", *options])
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(TEXTS, indent=1),
        json.dumps({name: [text] for name, text in TEXTS.items()}),
        json.dumps(ITEMS[::-1]),
        "\n".join(map(json.dumps, ITEMS)),
    ],
    ids=["object", "lists of one", "annotations", "lines"],
)
def test_every_form_of_file_gives_the_same_scores(run, text):
    bleu = {f"bleu_{order}": 1 for order in range(1, 5)}
    assert run(text) == pytest.approx({"episodes": 3, **bleu, "rouge_l": 1, "cider": 10})


def test_references_may_be_those_of_the_whole_path(run):
    swapped = json.dumps({"1_5": TEXTS["1_6"]})
    assert run(swapped, "--partial", "--metrics", "rouge_l") == {"episodes": 1, "rouge_l": 0}
    assert run(swapped, "--partial", "--metrics", "bleu,rouge_l", "--references", "path")["rouge_l"] == 1


def test_a_speaker_that_said_nothing_is_still_scored(run):
    assert run(json.dumps([ITEMS[0] | {"instructions": [""]}, *ITEMS[1:]]))["rouge_l"] == pytest.approx(2 / 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"1_5": "Go"}', "missing 2 of 3 items: 1_6, 2_5"),
        ('{"1_5": "Go", "1_5": "Run"}', "repeated items: 1_5"),
        ('{"1_5_0": "Go"}', "unknown items: 1_5_0"),
        ('{"1_5": null}', "the value for 1_5 is not a sentence"),
        ('{"1_5": "Go",}', "is not valid JSON"),
        (json.dumps([ITEMS[0] | {"instructions": []}]), "item 1_5 has no instruction to score"),
    ],
)
def test_a_fault_gives_a_message(run, capsys, text, message):
    with pytest.raises(SystemExit, match="1"):
        run(text)
    assert message in capsys.readouterr().err


def test_two_files_are_compared_by_id(run, tmp_path):
    exact = save(tmp_path / "exact.json", dict(reversed(TEXTS.items())))
    scores = run(json.dumps(TEXTS | {"1_5": "Nothing alike"}), str(exact))
    assert [scores[f"{field}/cider"] for field in ("a", "b", "difference")] == pytest.approx([20 / 3, 10, 10 / 3])
