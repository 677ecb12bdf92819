import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.running import refusal, vlnkit
from tests.viz.walks import OURS, TEXTS, THEIRS, write_root, write_walks


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(write_root(tmp_path, ["Montez l'escalier, près du décor.", *TEXTS[1:]]))
    write_walks(tmp_path / "ours/walks.json", OURS)
    write_walks(tmp_path / "theirs/walks.json", THEIRS | {"1_3": "abc"})
    return tmp_path


def rows(capsys, *arguments):
    vlnkit("table", "--format=csv", *arguments)
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out)))


def test_files_are_rows_and_a_named_run_averages_its_seeds(folder, capsys):
    files = ["ours/walks.json", "theirs/walks.json"]
    vlnkit("table", *files, "--run", "Both", *files, "--root=.", "--scores", "SR", "--baseline", folder / files[0])
    assert capsys.readouterr().out.splitlines()[:8] == [
        "| Run                 | Episodes | Seeds |          SR |",
        "| ------------------- | -------: | ----: | ----------: |",
        "| ours/walks.json     |        4 |     1 |        50.0 |",
        "| theirs/walks.json   |        4 |     1 |    **75.0** |",
        "| vs. ours/walks.json |          |       |       +25.0 |",
        "| 95% interval        |          |       |           \N{EN DASH} |",
        "| Both                |        4 |     2 | 62.5 ± 17.7 |",
        "| vs. ours/walks.json |          |       |       +12.5 |",
    ]


def test_the_output_takes_its_format_from_its_name_and_replaces_only_itself(folder, capsys):
    arguments = ["table", "ours/walks.json", "--root=."]
    for _ in range(2):
        vlnkit(*arguments, "--out=table.tex")
    assert r"\toprule" in (folder / "table.tex").read_text()
    (folder / "table.tex").write_text("edited")
    assert "already exists" in refusal(capsys, *arguments, "--out=table.tex")
    assert "also an input" in refusal(capsys, *arguments, "--out=ours/walks.json")
    vlnkit(*arguments, "--episodes", "--out=table.tex", "--format=csv", "--overwrite")
    written = (folder / "table.tex").read_text(encoding="utf-8")
    assert written.startswith('\ufeff"task"') and "près du décor" in written and len(written.splitlines()) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "at least one file"),
        (["--run", "Ours"], "takes a name, and then"),
        (["--run", "ours/walks.json", "theirs/walks.json"], "Put a name first"),
        (["--run", "Ours", "ours/walks.json", "./ours/walks.json"], "given twice"),
        (["--run", "Ours", "ours/walks.json", "--run", "Ours", "theirs/walks.json"], "Two rows are named Ours"),
        (["ours/walks.json", "--episodes", "--by=house"], "does not go with"),
        (["ours/walks.json", "--format=csv", "--decimals=2"], "not rounded"),
        (["ours/walks.json", "--decimals=-1"], "from 0 to 15"),
        (["ours/walks.json", "--by=language"], "do not give the language"),
        (["ours/walks.json", "--split=test"], "withheld"),
    ],
)
def test_a_mistake_is_explained(folder, capsys, arguments, message):
    with pytest.raises(SystemExit, match=r"[12]"):
        vlnkit("table", "--root=.", *arguments)
    assert message in capsys.readouterr().err


def test_real_files_have_their_known_scores_and_the_intervals_of_score(real_root, capsys):
    files = sorted(real_root.glob("predictions/prevalent/*val_unseen*"))
    first, second = rows(capsys, *files, "--root", real_root, "--baseline", files[0])
    known = [[9.986, 4.136, 60.153, 56.007], [10.161, 5.281, 48.744, 44.790]]  # by an independent scorer
    assert [[round(float(row[name]), 3) for name in ("tl", "ne", "sr", "spl")] for row in (first, second)] == known
    vlnkit("score", *files, "--root", real_root, "--json")
    compared = json.loads(capsys.readouterr().out)
    assert [float(second[f"spl_{end}"]) for end in ("low", "high")] == pytest.approx(
        [compared["low/spl"], compared["high/spl"]]
    )


def test_a_table_needs_no_torch(folder):
    script = "import sys; from vlnkit.cli.main import main; main(); sys.exit('torch' in sys.modules)"
    arguments = ["table", folder / "ours/walks.json", "--root", folder, "--by=floors-changed"]
    subprocess.run([sys.executable, "-c", script, *arguments], check=True, cwd=Path(__file__).parents[2])
