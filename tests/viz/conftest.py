import pytest

from tests.viz.browser import CHROMIUM, DRIVER, Browser
from tests.viz.walks import DECISIONS, OURS, THEIRS, show, write_root, write_walks


@pytest.fixture(scope="package")
def chromium():
    if not (CHROMIUM and DRIVER):
        pytest.skip("needs chromium and chromedriver on PATH")
    with Browser() as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    yield chromium
    assert chromium.errors() == []  # a request to any address would be one, under the page's own policy


@pytest.fixture(scope="package")
def alone(tmp_path_factory):
    root = write_root(tmp_path_factory.mktemp("alone"))
    return show(root, write_walks(root / "ours.json", OURS, decisions=DECISIONS))


@pytest.fixture(scope="package")
def compared(tmp_path_factory):
    root = write_root(tmp_path_factory.mktemp("compared"))
    theirs = write_walks(root / "theirs/walks.json", THEIRS, pre_explored=True)
    return show(root, write_walks(root / "ours/walks.json", OURS), theirs, "--partial")
