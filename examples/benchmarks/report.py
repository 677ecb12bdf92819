"""Time writing, opening and using the report, for a file of R2R val-unseen walks and for ten times as many.

PYTHONPATH=. python examples/benchmarks/report.py FILE --root DIR

It needs the tests' browser: selenium, with chromium and chromedriver on PATH.
"""

import argparse
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from timing import print_machine

from tests.viz.browser import Browser
from vlnkit.files import DataRoot
from vlnkit.files.predictions import read_trajectories
from vlnkit.metrics import score_trajectory
from vlnkit.viz import Report
from vlnkit.world.episode import episodes_of

REPEATS = 3
# Each gives the page's clock once the next frame is painted. It starts at 0 when the browser is sent to the page.
UNTIL_PAINTED = "requestAnimationFrame(() => setTimeout(() => arguments[0](performance.now() - start)));"
ACTIONS = {
    "sort by text": "document.querySelector('#columns .text button').click();",
    "next episode": "document.body.dispatchEvent(new KeyboardEvent('keydown', {key: 'j', bubbles: true}));",
    "search": "search.value = 'stairs'; search.dispatchEvent(new Event('input'));",
}


def use(browser: Browser, page: Path) -> dict[str, float]:
    """Give the milliseconds until the page shows each result."""
    times = {"open": browser.open(page).execute_async_script(f"const start = 0; {UNTIL_PAINTED}")}
    for name, action in ACTIONS.items():
        times[name] = browser.execute_async_script(f"const start = performance.now(); {action} {UNTIL_PAINTED}")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--root", required=True)
    options = parser.parse_args()
    print_machine()
    root = DataRoot(options.root)
    episodes = episodes_of(root.items("val_unseen"))
    walks = read_trajectories(options.file, episodes)
    with tempfile.TemporaryDirectory() as folder, Browser() as browser:
        for copies in (1, 10):
            more_episodes, more_walks = (
                [replace(one, instr_id=f"{one.instr_id}-{copy}") for copy in range(copies) for one in originals]
                for originals in (episodes, walks)
            )
            page, start = Path(folder, f"{copies}.html"), time.perf_counter()
            runs = {"walks": more_walks}
            Report(more_episodes, root.houses, runs, score_trajectory, captions=root.path / "captions").save(page)
            print(f"{len(more_walks):,} episodes: {page.stat().st_size / 1e6:.1f} MB")
            print(f"  write: {time.perf_counter() - start:.2f} s")
            uses = [use(browser, page) for _ in range(REPEATS)]
            for name in uses[0]:
                print(f"  {name}: {statistics.median(times[name] for times in uses) / 1000:.2f} s")


if __name__ == "__main__":
    main()
