"""An app that answers bank messages in free text, for the benchmarks that have no labels."""

import random
import time
from typing import Any

from webapp.demo.client import ProductClient
from webapp.demo.data import DemoData

_PROMPT = "You are a bank's support assistant."
_TEST_MESSAGES = 100


class SupportDesk:
    """Sends the bank's messages through the gateway, in an order that the seed fixes."""

    def __init__(self, url: str, project: str, key: str, data: DemoData, seed: int) -> None:
        self.product = ProductClient(url, project, key)
        rng = random.Random(seed)
        self._traffic = [item.text for item in rng.sample(data.train, len(data.train))]
        test_items = rng.sample(data.test, min(_TEST_MESSAGES, len(data.test)))
        self.test_messages = [item.text for item in test_items]

    def serve(self, count: int, max_tokens: int) -> None:
        """Have the champion answer this many messages, which are recorded as traces."""
        self.product.ask(_PROMPT, self._traffic[:count], max_tokens)

    def test_replies(self, candidate: str, max_tokens: int) -> list[str]:
        """Return a candidate's replies to the test messages, which are not recorded."""
        replies = self.product.ask(_PROMPT, self.test_messages, max_tokens, candidate)
        return [reply.text for reply in replies]


def finished_run(product: ProductClient, number: int) -> dict[str, Any]:
    """Return a run once it is done. The schedule may not have started it yet."""
    while True:
        latest_first: list[dict[str, Any]] = product.api("GET", "/runs")["items"]
        if len(latest_first) >= number:
            run = latest_first[-number]
            state = run["state"]
            if state == "done":
                return run
            if state not in ("queued", "running"):
                raise RuntimeError(f"Run {number} is {state} at step {run['step']}. {run['error']}")
        time.sleep(2)
