"""The report's state is its address, so Back, a reload and a link all give what was on screen."""

from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.wait import WebDriverWait

from tests.viz.browser import IDS

CONTROLS = "return [...document.querySelectorAll('input, select')].map((one) => [one.value, one.checked])"


def on_screen(browser):
    maps = browser.execute_script("return [...document.querySelectorAll('.map')].map((one) => one.innerHTML)")
    return browser.texts("main, [aria-sort=descending], [aria-selected=true]"), maps, browser.execute_script(CONTROLS)


@pytest.fixture(params=["file", "http"])
def address(request, alone):
    if request.param == "file":
        yield alone.as_uri()
        return
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=alone.parent)) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}/{alone.name}"
        server.shutdown()


def test_back_a_reload_and_a_link_give_what_was_on_screen(browser, alone, address):
    browser.open(alone).get(address)
    browser.one("#search").send_keys("the stairs")
    for menu, choice in {"#outcome": "Success", "#house": "flat", "#score": "TL"}.items():
        browser.pick(menu, choice)
    for selector in [*["#columns .number button"] * 2, "#row-1", "#forward", "#whole", "summary", ".floors button"]:
        browser.one(selector).click()
    assert browser.texts("#columns .number, #rows .number, h4") == ["TL (m)", "13.0", "9.0", "Step 1 of 2 b"]
    assert browser.texts("[aria-pressed=true]") == ["2"] and len(browser.texts("details[open] td")) == 36
    seen, link = on_screen(browser), browser.current_url
    filters = "search=the+stairs&outcome=success&house=flat&score=tl&sort=-score"
    assert link.endswith(f"#1_1?{filters}&step=1&floor=2&whole=1&captions=1")

    browser.get("about:blank")
    browser.back()
    assert on_screen(browser) == seen
    browser.refresh()
    assert on_screen(browser) == seen
    browser.get("about:blank")
    browser.get(link)
    assert on_screen(browser) == seen


def test_back_goes_to_the_previous_episode_and_undoes_a_search_at_once(browser, alone):
    browser.open(alone).press(Keys.RIGHT, Keys.RIGHT)
    first = on_screen(browser)
    browser.press("J", Keys.RIGHT)
    second = on_screen(browser)
    browser.one("#search").send_keys("sofa")
    assert browser.texts(IDS) == ["1_2"]
    browser.back()
    assert on_screen(browser) == second and browser.texts("h2") == ["1_1 in flat"]
    browser.back()
    assert on_screen(browser) == first and browser.texts("h4") == ["Step 2 of 3 b"]
    browser.forward()
    assert on_screen(browser) == second


def test_the_address_catches_up_with_a_held_key(browser, alone):
    press = "document.body.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}))"
    refuse_for_a_while = """
        history.pushState = () => { throw new DOMException('Too many calls', 'SecurityError') };
        setTimeout(() => delete history.pushState, 100);
    """
    browser.open(alone).execute_script(f"{refuse_for_a_while} for (const key of 'jj') {press}")
    assert browser.texts("h2") == ["1_2 in flat"]
    WebDriverWait(browser, 10, 0.1).until(lambda _: browser.current_url.endswith("#1_2"))


def test_a_link_to_what_the_report_lacks_says_so_and_stays(browser, alone):
    browser.open(alone, link="#9_9%")
    assert browser.one("#episode").text == "This report has no episode 9_9%."
    assert browser.current_url.endswith("#9_9%") and browser.texts("[aria-selected=true]") == []
    browser.press("j")
    assert browser.texts("h2") == ["1_0 in flat"]
    browser.get(f"{alone.as_uri()}#1_3?house=castle&step=99&floor=x&score=x&sort=x")  # typed into the open page
    assert browser.texts("#house :checked, #count") == ["castle (not here)", "0 of 4 episodes"]
    assert browser.texts("h2, h4") == ["1_3 in flat", "Step 1 of 1 e"]


def test_a_change_of_score_keeps_the_step(browser, alone):
    browser.open(alone, link="#?step=2&sort=score").pick("#score", "NE")  # by which 1_0 comes first
    assert browser.texts("h2, h4") == ["1_2 in flat", "Step 2 of 3 c"]


@pytest.mark.parametrize(
    ("query", "ids"),
    [("\N{LEFT DOUBLE QUOTATION MARK}and stop\N{RIGHT DOUBLE QUOTATION MARK}", ["1_0"]), ("#1_2", ["1_2"])],
)
def test_a_search_takes_curly_quotes_and_the_id_from_a_link(browser, alone, query, ids):
    browser.open(alone).one("#search").send_keys(query)
    assert browser.texts(IDS) == ids
