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
        ('{"7_5_0": "Go"}', "unknown items: 7_5_0"),
        (
            json.dumps([one | {"mine": "Zebra sings"} for one in ITEMS]),
            "references under instructions, and other text under mine",
        ),
        ('{"1_5": null}', "entry 1_5 has no sentence"),
        ('{"1_5": "Go",}', "JSON is malformed"),
        (json.dumps([ITEMS[0] | {"instructions": []}]), "entry 1 has no sentence to score"),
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


@pytest.mark.parametrize("keyed", [False, True])
def test_a_generated_sentence_is_scored_and_not_the_references_beside_it(run, keyed):
    records = {
        f"{item['id']}_{number}": item | {"instr_id": f"{item['id']}_{number}", "generated_instr": text}
        for item in ITEMS
        for number, text in enumerate(["purple zebra sings", item["instructions"][0]])
    }
    assert run(json.dumps(records if keyed else [*records.values()]))["rouge_l"] == 0


def test_a_speakers_mark_reaches_its_scores(run):
    assert run(json.dumps([ITEMS[0] | {"pre_explored": True}, *ITEMS[1:]]))["pre_explored"] == 1
