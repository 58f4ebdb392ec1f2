"""Takes items from the project's default review queue, and answers them."""

import time
from dataclasses import dataclass
from typing import Any

from webapp.demo.client import ProductClient

_POLL_SECONDS = 0.25


@dataclass(frozen=True)
class QueueItem:
    id: int
    trace_id: str
    split: str


class QueueClient:
    def __init__(self, product: ProductClient) -> None:
        self._product = product
        self._route = f"/queues/{self._default_queue()['id']}"

    def labels_wanted(self, split: str) -> int:
        """Return how many more labels the queue wants in the validation or the held-out split."""
        wanted = self._default_queue()["labels_wanted"]
        return int(wanted[split.replace("-", "_")])

    def wait_for_ranking(self) -> str | None:
        """Wait until the order has taken in every label. Return the error if the ranking fails."""
        while True:
            ranking = self._product.api("POST", f"{self._route}/ranking")
            if ranking["current"]:
                return None
            if ranking["error"]:
                return str(ranking["error"])
            time.sleep(_POLL_SECONDS)

    def take(self, count: int, split: str, *, corrections: bool = True) -> list[QueueItem]:
        request = {
            "count": count,
            "split": split,
            "corrections": corrections,
            "source": "simulated",
        }
        items = self._product.api("POST", f"{self._route}/items", request)["items"]
        return [QueueItem(item["id"], item["trace_id"], item["split"]) for item in items]

    def answer(self, item: QueueItem, answer: dict[str, str | None]) -> None:
        self._product.api("POST", f"/queue-items/{item.id}/answer", answer)

    def skip(self, item: QueueItem) -> None:
        self._product.api("POST", f"/queue-items/{item.id}/skip")

    def _default_queue(self) -> dict[str, Any]:
        queues: list[dict[str, Any]] = self._product.api("GET", "/queues")["items"]
        return next(queue for queue in queues if queue["default"])
