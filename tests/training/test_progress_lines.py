import re
import sys

import pytest

from vlnkit.utils import progress
from vlnkit.utils.progress import Progress, track


@pytest.fixture
def every_line(monkeypatch):
    monkeypatch.setattr(progress, "LINE_SECONDS", 1e-9)


def test_a_file_gets_plain_lines_also_from_nested_work(every_line, capsys):
    for _ in track(range(2), "Houses", unit="house"):
        assert list(track(iter("ab"), "Views {of} [one]")) == ["a", "b"]
    printed = capsys.readouterr().err
    assert re.search(r"^Houses: 1/2, +[\d.]+house/s, 00:0\d so far, 00:0\d left$", printed, re.MULTILINE)
    assert "\nViews {of} [one]: 2/?, " in printed
    assert not set(printed) & {"\r", "\x1b"}


def test_quick_work_and_other_processes_print_nothing(capsys, monkeypatch):
    with Progress("Quick", 3, note=lambda: pytest.fail("nothing is drawn")) as quick:
        quick.update(3)
    monkeypatch.setattr(progress, "LINE_SECONDS", 1e-9)
    assert list(track(range(3), "Another process", shown=False)) == [0, 1, 2]
    assert capsys.readouterr().err == ""


def test_a_terminal_gets_a_bar(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    list(track(range(3), "Houses"))
    assert "\rHouses: 100%|" in capsys.readouterr().err
