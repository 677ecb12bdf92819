"""Build the site, and read it in a browser that has no network, from disk and from a server."""

import json
import re
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait

from tests.viz.browser import CHROMIUM, DRIVER, Browser

REPOSITORY = Path(__file__).parents[2]
NOTEBOOKS = sorted(path.name for path in REPOSITORY.glob("examples/*.ipynb"))
REMOTE_FILE = re.compile(r"""(?:\bsrc=|<link [^>]*href=|url\(|@import )["']?((?:https?:)?//[^\s"')>]+)""")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The build is strict about links and anchors. It runs the notebooks only if no earlier run saved their outputs."""
    folder = tmp_path_factory.mktemp("site")
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", folder], cwd=REPOSITORY, check=True)
    return folder


@pytest.fixture(scope="module")
def browser():
    if not (CHROMIUM and DRIVER):
        pytest.skip("needs chromium and chromedriver on PATH")
    with Browser() as browser:
        browser.execute_cdp_cmd("Network.enable", {})
        browser.execute_cdp_cmd("Network.setBlockedURLs", {"urls": ["https://*"]})
        browser.set_window_size(1280, 900)
        yield browser


@pytest.fixture(scope="module", params=["file", "http"])
def address(request, site):
    if request.param == "file":
        yield site.as_uri()
        return
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def search(browser, address, query):
    """Type a query on a page in a subfolder, and give the marked text of the results."""
    browser.get(f"{address}/examples/{NOTEBOOKS[0]}.html")
    browser.one(".md-search__input").click()
    browser.press(query)
    marked = partial(browser.texts, ".md-search-result mark")
    WebDriverWait(browser, 30).until(lambda _: query in marked())
    return marked()


def test_no_page_loads_a_file_from_another_site(site):
    pages = [*site.rglob("*.html"), *site.rglob("*.css")]
    assert len(pages) > 30
    assert [url for page in pages for url in REMOTE_FILE.findall(page.read_text(encoding="utf-8"))] == []


def test_the_api_page_shows_no_sphinx_role(site):
    sections = json.loads((site / "search/search_index.json").read_text(encoding="utf-8"))["docs"]
    text = " ".join(section["text"] for section in sections if section["location"].startswith("api.html"))
    assert "rollout" in text
    assert re.findall(r":(?:class|func|meth|attr|mod|data|exc|obj|ref):\S*", text) == []


def test_the_api_page_has_the_hooks_and_the_names_that_the_manual_imports(site):
    entries = re.findall(r'id="vlnkit\.(?:[\w.]+\.)?(\w+)"', (site / "api.html").read_text(encoding="utf-8"))
    sources = [path for pattern in ("docs/*.md", "examples/*.py", "*.md") for path in REPOSITORY.glob(pattern)]
    text = "\n".join(path.read_text(encoding="utf-8") for path in sources)
    imported = re.findall(r"\w+", " ".join(re.findall(r"^from vlnkit\S* import (.*)", text, re.MULTILINE)))
    hooks = re.findall(r"^\| `(\w+)\(", (REPOSITORY / "docs/extending.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert "look" in hooks and "WPCLAgent" in imported
    needed = {*hooks, *imported, "read_captions", "write_trajectories", "save_pretrained"} - {"demo", "viz"}
    assert sorted(name for name in needed - set(entries) if not name.isupper()) == []


def test_search_finds_an_option_with_its_dashes(browser, address):
    search(browser, address, "--ckpt_path")
    browser.press(Keys.ENTER)
    WebDriverWait(browser, 30).until(lambda _: "/examples/" not in browser.current_url)
    assert "--ckpt_path" in browser.texts(".md-content")[0]
    assert browser.errors() == []


def test_search_puts_a_class_of_the_api_first(browser, address):
    search(browser, address, "WPCLAgent")
    assert browser.texts(".md-search-result__item:first-child :is(h1, h2)")[:2] == ["API", "vlnkit.WPCLAgent"]
    browser.press(Keys.ENTER)
    WebDriverWait(browser, 30).until(lambda _: browser.current_url.endswith("#vlnkit.WPCLAgent"))


def test_equations_are_drawn(browser, site):
    browser.get((site / "follower.html").as_uri())
    above, below = (browser.one(f"div.equation mfrac > :{place}-child").rect for place in ("first", "last"))
    assert above["height"] > 0 and above["y"] + above["height"] <= below["y"]
    assert not any("\\" in text for text in browser.texts(".md-content :is(p, .equation)"))
    assert browser.errors() == []


@pytest.mark.parametrize("notebook", NOTEBOOKS)
def test_a_notebook_shows_its_outputs(browser, site, notebook):
    browser.get((site / f"examples/{notebook}.html").as_uri())
    widths = browser.execute_script(
        "return [...document.querySelectorAll('.output :is(img, iframe)')]"
        ".map((one) => one.naturalWidth ?? one.clientWidth)"
    )
    assert widths and min(widths) > 100
    assert any(browser.texts(".output"))
    assert browser.errors() == []
