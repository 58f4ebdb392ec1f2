"""Milliseconds from a reviewer's key to the next conversation on screen, in Chromium."""

import json
import os
import shutil
import subprocess
from statistics import median

from playwright.sync_api import sync_playwright

from benchmarks import servers
from benchmarks.options import BANK_TRIAGE

_ITEMS = 50
_READING_MS = 500
_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
# From the key's own time stamp until the frame that holds the next item has been drawn.
_STOPWATCH = """
window.times = [];
let pressed = 0;
addEventListener("keydown", (event) => (pressed = event.timeStamp), true);
new MutationObserver(() => {
  if (!document.querySelector("#item article")) return;
  requestAnimationFrame(() => setTimeout(() => times.push(performance.now() - pressed)));
}).observe(document.getElementById("item"), { childList: true });
"""


def main() -> None:
    file = BANK_TRIAGE.with_name("tau-airline") / "gpt-4o-airline.json"
    with servers.tracewheel("sqlite") as server, sync_playwright() as playwright:
        command = [servers.TRACEWHEEL, "import", str(file), "--project=bench"]
        environment = os.environ | server.environment
        subprocess.run([*command, "--column=messages=traj"], env=environment, check=True, stdout=2)
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=_OFFLINE
        )
        page = browser.new_page()
        session = server.signed_in().cookies["sessionid"]
        page.context.add_cookies([{"name": "sessionid", "value": session, "url": server.url}])
        page.goto(f"{server.url}/p/bench/review/start/")
        page.wait_for_selector("#item article")
        page.evaluate(f"() => {{ {_STOPWATCH} }}")
        for number in range(1, _ITEMS + 1):
            page.wait_for_timeout(_READING_MS)
            page.keyboard.press("g")
            page.wait_for_function(f"times.length >= {number}")
        times = page.evaluate("times")
    print(json.dumps({"next_item_ms": round(median(times)), "slowest_ms": round(max(times))}))


if __name__ == "__main__":
    main()
