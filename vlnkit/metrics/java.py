"""METEOR and SPICE: the two scorers in pycocoevalcap that need Java."""

import os
import shutil
import subprocess
import tempfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import msgspec
from pycocoevalcap.meteor import meteor as wrapper

from vlnkit.errors import InputError
from vlnkit.utils.cache import cache_folder
from vlnkit.utils.progress import say
from vlnkit.utils.reading import read_json
from vlnkit.utils.writing import atomic, write_json

Corpus = dict[int, list[str]]

START_SECONDS, SECONDS_PER_ITEM = 180.0, 1.0  # how long Java may take before it counts as hung
CORENLP = "stanford-corenlp-full-2015-12-09"
CORENLP_URL = f"https://nlp.stanford.edu/software/{CORENLP}.zip"
CORENLP_JARS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")
# SPICE reflects on these packages, which Java 16 and later close. Java 8 ignores the variable that opens them.
OPENED = ("lang", "math", "net", "text", "util", "util.concurrent")


class _SpiceResult(msgspec.Struct):
    scores: dict[str, dict[str, float | None]]


class _Meteor(wrapper.Meteor):
    """pycocoevalcap's wrapper over a process of ours. Its own hides Java's errors, and after one it hangs."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self.meteor_p, self.lock = process, threading.Lock()

    def __del__(self) -> None:
        """Leave the process to its owner."""


def meteor(references: Corpus, sentences: Corpus) -> float:
    """Give METEOR 1.5 of tokenised sentences."""
    _require_java("METEOR")
    command = ["java", "-Xmx2G", "-jar", wrapper.METEOR_JAR, "-", "-", "-stdio", "-l", "en", "-norm"]
    with tempfile.TemporaryDirectory() as folder, Path(folder, "errors").open("w+b") as errors:
        home = Path(wrapper.__file__).resolve().parent
        if quote(home.as_posix(), safe="/:") != home.as_posix():  # METEOR misreads its own path if it has spaces
            home = shutil.copytree(home, Path(folder, "meteor"))
        process = subprocess.Popen(command, cwd=home, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)
        with suppress(BrokenPipeError), process, ThreadPoolExecutor(1) as thread:
            answer = thread.submit(_Meteor(process).compute_score, references, sentences)
            answered = wait([answer], timeout=_time_limit(sentences)).done
            process.kill()
        if not answered:
            raise InputError(f"METEOR's Java process gave no answer in {_time_limit(sentences):.0f} s.")
        if answer.exception():
            errors.seek(0)
            raise InputError(f"METEOR's Java process failed. {_last_lines(errors.read())}")
    return answer.result()[0]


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
        write_json(
            request, [{"image_id": row, "test": sentences[row][0], "refs": references[row]} for row in sentences]
        )
        command = ["java", "-Xmx8G", "-cp", os.pathsep.join(map(str, jars)), "edu.anu.spice.SpiceScorer"]
        command += [str(request), "-out", str(answer), "-subset", "-silent"]
        environment = os.environ | {"JDK_JAVA_OPTIONS": f"{opened} {os.environ.get('JDK_JAVA_OPTIONS', '')}"}
        try:
            run = subprocess.run(command, capture_output=True, timeout=_time_limit(sentences), env=environment)
        except subprocess.TimeoutExpired as error:
            raise InputError(f"SPICE's Java process gave no answer in {error.timeout:.0f} s.") from None
        if run.returncode or not answer.exists():
            raise InputError(f"SPICE's Java process failed; it works best on Java 8. {_last_lines(run.stderr)}")
        results = read_json(answer, list[_SpiceResult], "SPICE result")
    scores = [score for result in results if (score := result.scores.get("All", {}).get("f")) is not None]
    if len(scores) != len(sentences):
        raise InputError(f"SPICE scored {len(scores)} of {len(sentences)} sentences. {_last_lines(run.stderr)}")
    return sum(scores) / len(scores)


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
