"""A simulated reviewer: the only way by which the data's labels reach the product."""

from collections import Counter

from webapp.demo.client import GatewayReply, ProductClient
from webapp.demo.data import LabelledText

_EVALUATION_BUDGET = {"held-out": 280, "validation": 120}


class SimulatedReviewer:
    def __init__(self, product: ProductClient, corrections: int, flags: int) -> None:
        self._product = product
        self._budget = {"corrections": corrections, "flags": flags, **_EVALUATION_BUDGET}
        self.given = Counter[str]()

    def has_left(self, kind: str) -> bool:
        return self.given[kind] < self._budget[kind]

    def correct(self, item: LabelledText, reply: GatewayReply) -> None:
        """Correct a wrong reply, or flag a right one, while the budgets last."""
        if self.has_left("corrections"):
            if reply.text == item.label:
                self.flag(item, reply)
            else:
                self.send("corrections", item, reply, correcting=True)

    def flag(self, item: LabelledText, reply: GatewayReply) -> None:
        if self.has_left("flags"):
            self.send("flags", item, reply, correcting=False)

    def label_for_evaluation(self, split: str, item: LabelledText, reply: GatewayReply) -> None:
        if self.has_left(split):
            self.send(split, item, reply, correcting=True)

    def rate_live(self, item: LabelledText, reply: GatewayReply) -> None:
        self.send("live", item, reply, correcting=False)

    def send(self, kind: str, item: LabelledText, reply: GatewayReply, *, correcting: bool) -> None:
        right = reply.text == item.label
        feedback = {
            "trace_id": reply.id,
            "verdict": "good" if right else "bad",
            "correction": item.label if correcting and not right else None,
            "source": "simulated",
            # Every held-out reply is labelled as it comes, and the messages are shuffled.
            "at_random": kind == "held-out",
        }
        self._product.api("POST", "/feedback", feedback)
        self.given[kind] += 1
