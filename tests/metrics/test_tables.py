"""The records of a table and their formats, on walks in the drawn flat that were scored by hand."""

import csv
import io
import statistics
from xml.etree import ElementTree

import markdown
import pytest

from tests.viz.walks import UPSTAIRS
from tests.world.drawn import flat
from vlnkit.errors import InputError
from vlnkit.metrics.table_formats import format_table
from vlnkit.metrics.tables import episode_table, score_table
from vlnkit.world import Episode, Instruction, Item, Target, Trajectory

HOUSES = {"flat": flat(UPSTAIRS), "twin": flat(UPSTAIRS)}
NAMES = ["a|b *c* _d_ `e` [f](g) <u>h</u> &amp; $i$ ~~j~~ \\", "[1] 50% #2 {x}^y --z", "two\nlines"]


def episode(name, path, text, scan="flat", language="en-US"):
    return Episode(name, Item("r2r", name, scan, tuple(path), 0.0, language=language), Instruction(text))


# The paths are 4, 9, 11 and 3 m long.
EPISODES = [
    episode("1", "ab", "Go."),
    episode("2", "abc", "Go up the stairs."),
    episode("3", "abcf", "ऊपर जाएँ", "twin", "hi-IN"),
    episode("4", "ae", "Turn right and then stop there.", "twin"),
]


def run(*walks, **marks):
    return [Trajectory(one.instr_id, list(walk), **marks) for one, walk in zip(EPISODES, walks, strict=True)]


PERFECT, HALF, IDLE = run("ab", "abc", "abcf", "ae"), run("ab", "abc", "a", "a"), run("a", "a", "a", "a")


def table(runs, **options):
    return score_table(runs, EPISODES, HOUSES, **{"scores": ["sr", "ne"]} | options)


def test_seeds_give_a_mean_and_a_deviation_and_the_best_is_the_lowest_error():
    seeds, idle = table({"Seeds": [PERFECT, HALF[::-1]], "Idle": IDLE}, baseline="Idle")
    counts = {"task": "r2r", "episodes": 4, "paths": 4}
    assert idle == counts | {"run": "Idle", "seeds": 1, "sr": 0, "ne": 6.75, "sr_best": False, "ne_best": False}
    assert seeds == counts | {
        **{"run": "Seeds", "seeds": 2, "sr": 75, "ne": 1.75, "sr_best": True, "ne_best": True},
        **{"sr_std": pytest.approx(statistics.stdev([100, 50])), "ne_std": pytest.approx(statistics.stdev([0, 3.5]))},
        **{"baseline": "Idle", "sr_difference": 75, "ne_difference": -5},  # four paths are too few for an interval
    }


@pytest.mark.parametrize(
    ("by", "edges", "groups"),
    [
        ("house", None, {"flat": (2, 100), "twin": (2, 0)}),
        ("language", None, {"en-US": (3, 200 / 3), "hi-IN": (1, 0)}),
        ("floors_changed", None, {"0": (2, 50), "1": (2, 50)}),
        ("path_length", [4, 10], {"under 4": (1, 0), "4 to under 10": (2, 100), "10 or more": (1, 0)}),
        # The quartiles of 1, 2, 4 and 6 words are 1.75, 3 and 4.5.
        ("instruction_length", None, {"under 2": (1, 100), "2 to under 3": (1, 0), "4 or more": (2, 50)}),
    ],
)
def test_a_breakdown_puts_each_episode_in_one_group(by, edges, groups):
    records = table({"Half": HALF}, by=by, edges=edges)
    assert [record[by] for record in records] == [*groups]
    assert [(record["episodes"], record["sr"]) for record in records] == [*map(pytest.approx, groups.values())]


def test_an_interval_redraws_whole_paths():
    """Half of 20 paths gain 100 points, in each of 5 instructions. Binomial(20, 1/2) has the 95% range 6 to 14."""
    houses = {f"house{number}": flat() for number in range(20)}
    episodes = [episode(f"{scan}_{number}", "ab", "Go.", scan) for scan in houses for number in range(5)]
    a, b = (
        [Trajectory(one.instr_id, list("ab" if at < wins else "a")) for at, one in enumerate(episodes)]
        for wins in (0, 50)
    )
    records = score_table({"A": a, "B": b}, episodes, houses, scores=["sr"], baseline="A")
    assert [records[1][key] for key in ("paths", "sr_difference", "sr_low", "sr_high")] == pytest.approx(
        [20, 50, 30, 70]
    )
    assert [line.split("|")[1:-1] for line in format_table(records).replace(" ", "").splitlines()[2:6]] == [
        ["A", "100", "0.0"],
        ["B", "100", "**50.0**"],
        ["vs.A", "", r"+50.0\*"],
        ["95%interval", "", "[+30.0,+70.0]"],
    ]


def test_a_difference_that_rounds_to_zero_has_no_sign():
    records = table({"A": HALF, "B": HALF}, baseline="A")
    records[1] |= {"sr_difference": -0.01, "ne_difference": 0.01}
    assert format_table(records).replace(" ", "").splitlines()[4] == "|vs.A||0.0|0.0|"


def test_what_was_not_measured_is_absent():
    item = Item("reverie", "1", "flat", ("a", "b"), 0.0, target=Target(("b",), "7"))
    named, blind = [Trajectory("1", ["a", "b"], "8")], [Trajectory("1", ["a", "b"])]
    runs = {"Named": named, "Blind": blind, "Mixed": [named, blind]}
    records = score_table(runs, [Episode("1", item)], HOUSES, scores=["sr", "rgs"], baseline="Named")
    assert [[key for key in record if key.startswith("rgs")] for record in records] == [["rgs"], [], []]
    assert [row["rgs"] for row in csv.DictReader(io.StringIO(format_table(records, "csv")))] == ["0.0", "", ""]
    assert format_table(records).splitlines()[3].endswith("\N{EN DASH} |")


def test_a_run_that_trained_in_the_houses_is_marked_and_not_ranked():
    leaked = run("ab", "abc", "abcf", "ae", pre_explored=True, unanswered=2)
    records = table({"Leaked": leaked, "Half": HALF, "Idle": IDLE})
    assert [record.get("sr_best") for record in records] == [None, True, False]
    assert (records[0]["pre_explored"], records[0]["unanswered"]) == (4, 8)
    assert "| Leaked \N{DAGGER} |        4 |          8 |    100.0 |" in format_table(records)


def test_partial_runs_are_scored_on_the_episodes_that_all_have():
    records = table({"Half": HALF[:3], "Perfect": PERFECT[1:]}, partial=True)
    assert [(record["episodes"], record["sr"]) for record in records] == [(2, 50), (2, 100)]


def test_latex_has_booktabs_rules_and_marks_values_that_print_alike():
    records = table({"Ours_1": [PERFECT, HALF], "Idle": IDLE}, by="house", scores=["ne"])
    records[3]["ne"] = 3.54
    assert [" ".join(line.split()) for line in format_table(records, "latex").splitlines() if line[0] != "%"] == [
        r"\begin{tabular}{llrrr}",
        r"\toprule",
        r"House & Run & Episodes & Seeds & NE (m) \\",
        r"\midrule",
        r"flat & Ours\_1 & 2 & 2 & $\mathbf{0.0} \pm 0.0$ \\",
        r"& Idle & 2 & 1 & $6.5$ \\",
        r"\midrule",
        r"twin & Ours\_1 & 2 & 2 & $\mathbf{3.5} \pm 4.9$ \\",
        r"& Idle & 2 & 1 & $\mathbf{3.5}$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]


def test_names_stay_text_in_markdown_and_latex():
    records = table(dict.fromkeys(NAMES, IDLE))
    page = markdown.markdown(format_table(records), extensions=["tables"])
    cells = [row[0] for row in ElementTree.fromstring(f"<p>{page}</p>").iterfind(".//tbody/tr")]
    assert [(cell.text, len(cell)) for cell in cells] == [(" ".join(name.split()), 0) for name in NAMES]
    assert r"{[}1{]} 50\% \#2 \{x\}\textasciicircum{}y -{}-z " in format_table(records, "latex")


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " \r\n=1"])
def test_a_spreadsheet_runs_no_name_or_instruction(text):
    records = episode_table({text: [Trajectory(text, ["a"])]}, [episode(text, "ab", text)], HOUSES)
    (row,) = csv.DictReader(io.StringIO(format_table(records, "csv"), newline=""))
    assert row["run"] == row["instr_id"] == row["instruction"] == f"'{text}" and records[0]["instruction"] == text


def test_each_episode_of_each_seed_has_a_record():
    records = episode_table({"Ours": [PERFECT, HALF[::-1]]}, EPISODES, HOUSES, scores=["ne"])
    assert len(records) == 8 and records[6] == {
        **{"task": "r2r", "run": "Ours", "seed": 1, "instr_id": "3", "house": "twin", "path_length": 11},
        **{"instruction_length": 2, "floors_changed": 1, "language": "hi-IN", "steps": 0, "pre_explored": False},
        **{"unanswered": 0, "ne": 11, "instruction": "ऊपर जाएँ"},
    }
    with pytest.raises(InputError, match="only be written as CSV"):
        format_table(records, "latex")


@pytest.mark.parametrize(
    ("runs", "options", "message"),
    [
        ({}, {}, "at least one run"),
        ({"A": HALF[1:]}, {}, "A: .* missing 1 of 4"),
        ({"A": [HALF, HALF + HALF[:1]]}, {}, "A: .* repeated"),
        ({"A": HALF[:2], "B": HALF[2:]}, {"partial": True}, "in common"),
        ({"A": run("ac", "a", "a", "a")}, {}, "A: Episode 1 steps from a to c"),
        ({"A": HALF}, {"baseline": "B"}, "B is not one of the runs: A"),
        ({"A": HALF}, {"scores": ["rgs"]}, "R2R has no score rgs"),
        ({"A": HALF}, {"by": "colour"}, "Choose from house"),
        ({"A": HALF}, {"by": "house", "edges": [1]}, "do not apply"),
        ({"A": HALF}, {"by": "path_length", "edges": [2, 1]}, "rising order"),
        ({"A": HALF}, {"edges": [1]}, "Say which"),
    ],
)
def test_a_table_that_would_mislead_is_refused(runs, options, message):
    with pytest.raises(InputError, match=message):
        table(runs, **options)
