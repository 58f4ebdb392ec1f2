"""Measures the time from a reviewer's key to the next conversation on screen, in Chromium."""

import json
import os
import shutil
import subprocess
import sys
from statistics import median

from playwright.sync_api import Page, sync_playwright

from benchmarks import servers
from benchmarks.options import AIRLINE_FILE, TAU_AIRLINE

_ITEMS = 50
_READING_MS = 500
_OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
# This times from the key's own time stamp until the frame with the next item has been drawn.
_STOPWATCH = """
window.times = [];
let pressed = 0;
addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
new MutationObserver(() => {
  if (!document.querySelector("#item article")) return;
  requestAnimationFrame(() => setTimeout(() => times.push(performance.now() - pressed)));
}).observe(document.getElementById("item"), { childList: true });
"""


def _import_conversations(server: servers.Tracewheel) -> None:
    file = TAU_AIRLINE / AIRLINE_FILE
    subprocess.run(
        [servers.TRACEWHEEL, "import", file, "--project=bench", "--column=messages=traj"],
        env=os.environ | server.environment,
        check=True,
        stdout=sys.stderr,
    )


def _time_answers(page: Page) -> list[float]:
    """Flag items good on the review page, and return the milliseconds until each next one."""
    page.wait_for_selector("#item article")
    page.evaluate(f"() => {{ {_STOPWATCH} }}")
    for number in range(1, _ITEMS + 1):
        page.wait_for_timeout(_READING_MS)
        page.keyboard.press("g")
        page.wait_for_function(f"times.length >= {number}")
    return list(page.evaluate("times"))


def main() -> None:
    with servers.tracewheel("sqlite") as server, sync_playwright() as playwright:
        _import_conversations(server)

        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=_OFFLINE_FLAGS,
        )
        page = browser.new_page()
        session = server.signed_in().cookies["sessionid"]
        page.context.add_cookies([{"name": "sessionid", "value": session, "url": server.url}])
        page.goto(f"{server.url}/p/bench/review/start/")
        milliseconds = _time_answers(page)

    results = {
        "next_item_ms": round(median(milliseconds)),
        "slowest_ms": round(max(milliseconds)),
    }
    print(json.dumps(results))


if __name__ == "__main__":
    main()
