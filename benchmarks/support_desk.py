"""An app that answers bank messages in free text, for the benchmarks that have no labels."""

import random
import time
from typing import Any

from webapp.demo.client import ProductClient
from webapp.demo.data import DemoData

_PROMPT = "You are a bank's support assistant."
_TEST_MESSAGES = 100


class SupportDesk:
    def __init__(self, url: str, project: str, key: str, data: DemoData, seed: int) -> None:
        self.product = ProductClient(url, project, key)
        rng = random.Random(seed)
        self._traffic = [item.text for item in rng.sample(data.train, len(data.train))]
        self.test = [
            item.text for item in rng.sample(data.test, min(_TEST_MESSAGES, len(data.test)))
        ]

    def serve(self, count: int, max_tokens: int) -> None:
        self.product.ask(_PROMPT, self._traffic[:count], max_tokens)

    def test_replies(self, candidate: str, max_tokens: int) -> list[str]:
        return [it.text for it in self.product.ask(_PROMPT, self.test, max_tokens, candidate)]


def finished_run(product: ProductClient, number: int) -> dict[str, Any]:
    """It may not have been started yet."""
    while True:
        runs: list[dict[str, Any]] = product.api("GET", "/runs")["items"]
        if len(runs) >= number and (run := runs[-number])["state"] not in ("queued", "running"):
            if run["state"] != "done":
                raise RuntimeError(
                    f"Run {number} is {run['state']} at step {run['step']}. {run['error']}"
                )
            return run
        time.sleep(2)
