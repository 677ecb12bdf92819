import json
import shutil
import sys
import zipfile
from pathlib import Path

import pycocoevalcap.meteor.meteor
import pycocoevalcap.spice
import pytest

from vlnkit import InputError
from vlnkit.files import DataRoot
from vlnkit.metrics import java, score_instructions

SENTENCES, REFERENCES = ["Go\r\nleft.", ""], [["Turn left."], ["Stop\nthere.", "Wait."]]
ANSWERS_SPICE = """
import json, pathlib, sys
request = json.loads(pathlib.Path(sys.argv[sys.argv.index("-out") - 1]).read_text())
pathlib.Path(sys.argv[0]).with_name("call.json").write_text(json.dumps([sys.argv[1:], request]))
answer = [{"image_id": row, "scores": {"All": {"f": f, "pr": None}}} for row, f in enumerate(%r)]
pathlib.Path(sys.argv[sys.argv.index("-out") + 1]).write_text(json.dumps(answer))
"""
needs_java = pytest.mark.skipif(shutil.which("java") is None, reason="needs Java")


@pytest.fixture(autouse=True)
def corenlp(tmp_path, monkeypatch):
    """Put a local archive of stand-in jars where CoreNLP would be downloaded from."""
    archive = tmp_path / "corenlp.zip"
    with zipfile.ZipFile(archive, "w") as file:
        for name in java.CORENLP_JARS:
            file.writestr(f"{java.CORENLP}/{name}", name)
    monkeypatch.setattr(java, "CORENLP_URL", archive.as_uri())
    monkeypatch.setenv("VLNKIT_CACHE", str(tmp_path / "my cache"))
    monkeypatch.setattr(pycocoevalcap.spice, "__path__", [str(tmp_path / "site packages")])
    return archive


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Make a Python program the only ``java`` on the PATH."""

    def install(program):
        path = tmp_path / "program files" / "java"
        path.parent.mkdir()
        path.write_text(f"#!{sys.executable}\n{program}")
        path.chmod(0o755)
        monkeypatch.setenv("PATH", str(path.parent))
        return path

    return install


@needs_java
@pytest.mark.parametrize("dataset", ["R2R", "REVERIE"])
def test_meteor_equals_the_recorded_scores(real_root, reference, dataset):
    texts = [item.references for item in DataRoot(real_root, dataset.lower()).annotations("val_unseen")]
    texts = [several for several in texts if len(several) > 1]
    expected = json.loads((reference / "captions.json").read_text())[dataset]["scores"]["METEOR"]
    scores = score_instructions([first for first, *_ in texts], [others for _, *others in texts], ["meteor"])
    assert scores == pytest.approx({"meteor": expected}, abs=1e-12)


@needs_java
def test_meteor_takes_empty_and_multi_line_text_and_an_install_with_spaces(tmp_path, monkeypatch):
    installed, moved = Path(pycocoevalcap.meteor.meteor.__file__).parent, tmp_path / "my packages"
    shutil.copytree(installed, moved)
    before = sorted(moved.rglob("*"))
    monkeypatch.setattr(pycocoevalcap.meteor.meteor, "__file__", str(moved / "meteor.py"))
    scores = score_instructions(["Walk\r\nforward.", ""], [["walk\nforward"], ["climb stairs"]], ["meteor"])
    # Precision 1 and recall 1/2, weighed with METEOR 1.5's alpha. A whole match has no fragmentation penalty.
    assert scores == pytest.approx({"meteor": 0.5 / (0.85 + 0.15 * 0.5)})
    assert sorted(moved.rglob("*")) == before


@pytest.mark.parametrize("metric", ["meteor", "spice"])
def test_without_java_only_its_metrics_are_refused(metric, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert score_instructions(SENTENCES, REFERENCES, ["rouge_l"]) == pytest.approx({"rouge_l": 0.25})
    with pytest.raises(InputError, match=f"{metric.upper()} needs Java"):
        score_instructions(SENTENCES, REFERENCES, [metric])


@pytest.mark.parametrize("metric", ["meteor", "spice"])
@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("import sys; sys.exit('Could not reserve the heap')", "(?s)failed.*Could not reserve the heap"),
        ("pass", "failed.*said nothing"),
    ],
)
def test_a_failing_java_is_reported_in_its_own_words(metric, program, message, stand_in):
    stand_in(program)
    with pytest.raises(InputError, match=message):
        score_instructions(SENTENCES, REFERENCES, [metric])


@pytest.mark.parametrize("metric", ["meteor", "spice"])
def test_a_java_that_never_answers_is_stopped(metric, stand_in, monkeypatch):
    stand_in("import time; time.sleep(600)")
    monkeypatch.setattr(java, "START_SECONDS", 0.2)
    monkeypatch.setattr(java, "SECONDS_PER_ITEM", 0)
    with pytest.raises(InputError, match="gave no answer"):
        score_instructions(SENTENCES, REFERENCES, [metric])


def test_spice_averages_what_its_jar_answers_and_writes_only_to_the_cache(stand_in, tmp_path):
    program = stand_in(ANSWERS_SPICE % [0.5, 0.25])
    assert score_instructions(SENTENCES, REFERENCES, ["spice"]) == {"spice": 0.375}
    arguments, request = json.loads(program.with_name("call.json").read_text())
    assert request == [
        {"image_id": 0, "test": "go left", "refs": ["turn left"]},
        {"image_id": 1, "test": "", "refs": ["stop there", "wait"]},
    ]
    spice, *corenlp = map(Path, arguments[arguments.index("-cp") + 1].split(":"))
    assert spice == tmp_path / "site packages" / "spice-1.0.jar"
    assert not spice.parent.exists()
    assert [jar.read_text() for jar in corenlp] == list(java.CORENLP_JARS)


@pytest.mark.parametrize("answers", [[0.5], [0.5, None]])
def test_spice_is_not_reported_for_part_of_the_corpus(answers, stand_in):
    stand_in(ANSWERS_SPICE % answers)
    with pytest.raises(InputError, match="scored 1 of 2"):
        score_instructions(SENTENCES, REFERENCES, ["spice"])


def test_a_failed_download_says_where_the_jars_belong(stand_in, corenlp):
    stand_in(ANSWERS_SPICE % [0.5, 0.25])
    corenlp.unlink()
    with pytest.raises(InputError, match=r"Put stanford-corenlp-3\.6\.0\.jar .* into .*my cache"):
        score_instructions(SENTENCES, REFERENCES, ["spice"])
