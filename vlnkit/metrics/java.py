"""METEOR and SPICE: the two scorers in pycocoevalcap that need Java."""

import os
import shutil
import subprocess
import tempfile
import threading
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from vlnkit.disk import atomic, read_json, write_json
from vlnkit.errors import InputError
from vlnkit.files.cache import cache_folder
from vlnkit.progress import say

Corpus = dict[int, list[str]]

START_SECONDS, SECONDS_PER_ITEM = 180.0, 1.0  # how long Java may take before it counts as hung
CORENLP = "stanford-corenlp-full-2015-12-09"
CORENLP_URL = f"https://nlp.stanford.edu/software/{CORENLP}.zip"
CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
# SPICE reflects on these packages, which Java 16 and later close. Java 8 ignores the variable that opens them.
OPENED = ("lang", "math", "net", "text", "util", "util.concurrent")


def meteor(references: Corpus, sentences: Corpus) -> float:
    """Give METEOR 1.5 of tokenised sentences."""
    from pycocoevalcap.meteor.meteor import Meteor

    _require_java("METEOR")
    scorer = Meteor()
    process, seconds = scorer.meteor_p, _time_limit(sentences)
    watchdog = threading.Timer(seconds, process.kill)
    watchdog.start()
    try:
        return scorer.compute_score(references, sentences)[0]
    except (OSError, ValueError):
        cause = "failed" if not watchdog.finished.is_set() else f"gave no answer in {seconds:.0f} s"
        process.kill()
        raise InputError(f"METEOR's Java process {cause}. {_last_lines(process.stderr.read())}") from None
    finally:
        watchdog.cancel()
        scorer.lock = threading.Lock()  # a failure leaves it held, and the scorer's destructor would wait for ever
        with suppress(OSError):
            process.stdin.close()


def spice(references: Corpus, sentences: Corpus) -> float:
    """Give SPICE of tokenised sentences.

    This runs pycocoevalcap's jar with the arguments of its wrapper, which itself writes into site-packages.
    """
    import pycocoevalcap.spice

    _require_java("SPICE")
    installed = Path(pycocoevalcap.spice.__path__[0])
    jars = [installed / "spice-1.0.jar", *_corenlp_jars(installed / "lib")]
    opened = " ".join(f"--add-opens=java.base/java.{package}=ALL-UNNAMED" for package in OPENED)
    with tempfile.TemporaryDirectory() as folder:
        request, answer = Path(folder, "request.json"), Path(folder, "answer.json")
        write_json(request, [{"image_id": row, "test": sentences[row][0], "refs": references[row]} for row in sentences])
        command = ["java", "-Xmx8G", "-cp", os.pathsep.join(map(str, jars)), "edu.anu.spice.SpiceScorer"]
        command += [str(request), "-out", str(answer), "-subset", "-silent"]
        environment = os.environ | {"JDK_JAVA_OPTIONS": opened}
        try:
            run = subprocess.run(command, capture_output=True, timeout=_time_limit(sentences), env=environment)
        except subprocess.TimeoutExpired as error:
            raise InputError(f"SPICE's Java process gave no answer in {error.timeout:.0f} s.") from None
        if run.returncode or not answer.exists():
            raise InputError(f"SPICE's Java process failed; it works best on Java 8. {_last_lines(run.stderr)}")
        results = read_json(answer, list[dict[str, Any]], "SPICE result")
    if len(results) != len(sentences):
        raise InputError(f"SPICE scored {len(results)} of {len(sentences)} sentences. {_last_lines(run.stderr)}")
    return sum(result["scores"]["All"]["f"] for result in results) / len(results)


def _corenlp_jars(installed: Path) -> list[Path]:
    """Find CoreNLP where pycocoevalcap keeps it or in the cache, and download it if it is in neither."""
    from urllib.request import urlopen

    folder = cache_folder() / "corenlp"
    for place in (installed, folder):
        if all((place / name).is_file() for name in CORENLP_JARS):
            return [place / name for name in CORENLP_JARS]
    say(f"Downloading CoreNLP for SPICE from {CORENLP_URL}")
    try:
        with tempfile.TemporaryFile() as download, urlopen(CORENLP_URL, timeout=30) as response:
            shutil.copyfileobj(response, download)
            with zipfile.ZipFile(download) as archive:
                for name in CORENLP_JARS:
                    with atomic(folder / name) as staged:
                        staged.write_bytes(archive.read(f"{CORENLP}/{name}"))
    except (OSError, zipfile.BadZipFile, KeyError) as error:
        raise InputError(
            f"SPICE needs CoreNLP, and its download failed ({error}). "
            f"Put {' and '.join(CORENLP_JARS)} from {CORENLP_URL} into {folder}."
        ) from None
    return [folder / name for name in CORENLP_JARS]


def _require_java(metric: str) -> None:
    if shutil.which("java") is None:
        raise InputError(f"{metric} needs Java, and no `java` is on the PATH. Install it, or leave {metric} out.")


def _time_limit(sentences: Corpus) -> float:
    return START_SECONDS + SECONDS_PER_ITEM * len(sentences)


def _last_lines(output: bytes) -> str:
    lines = output.decode(errors="replace").strip().splitlines()[-15:]
    return "It said:\n" + "\n".join(lines) if lines else "It said nothing."
