"""A simulated reviewer: the only way by which the data's labels reach the product."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from learning.types.json_values import parse_if_json
from webapp.demo.client import GatewayReply, ProductClient
from webapp.demo.data import LabelledText
from webapp.demo.queue_client import QueueClient, QueueItem

_EVALUATION_BUDGET = {"held-out": 280, "validation": 120}
# Where an answer serves this many messages on average, the task is to choose among answers.
_MESSAGES_PER_CHOICE = 5


class SimulatedReviewer:
    """Answers from the data's labels, and counts each answer against the budget of its kind."""

    def __init__(
        self, product: ProductClient, answers: Sequence[str], corrections: int, flags: int
    ) -> None:
        """`answers` has the right answer to each message, and shows what form an answer takes."""
        self._product = product
        self._wants_json = all(map(_is_json, answers))
        is_choice = len(set(answers)) * _MESSAGES_PER_CHOICE <= len(answers)
        self._choices = set(answers) if is_choice else set()
        self._budget = {"corrections": corrections, "flags": flags, **_EVALUATION_BUDGET}
        self.given = Counter[str]()

    @cached_property
    def queue(self) -> QueueClient:
        return QueueClient(self._product)

    def left(self, kind: str) -> int:
        return self._budget[kind] - self.given[kind]

    def has_left(self, kind: str) -> bool:
        return self.left(kind) > 0

    def answer(self, queue_item: QueueItem, item: LabelledText, reply: GatewayReply) -> None:
        """Give the label that an item asks for, or skip the item if that budget is spent."""
        is_wrong = not item.is_answered_by(reply.text)
        if queue_item.split != "train":
            kind = queue_item.split
        elif is_wrong and self.has_left("corrections"):
            kind = "corrections"
        else:
            kind = "flags"

        if not self.has_left(kind):
            self.queue.skip(queue_item)
            return
        self.queue.answer(queue_item, self._label_on(item, reply, correcting=kind != "flags"))
        self.given[kind] += 1

    def rate_live(self, item: LabelledText, reply: GatewayReply) -> None:
        self.send("live", item, reply, correcting=False)

    def send(self, kind: str, item: LabelledText, reply: GatewayReply, *, correcting: bool) -> None:
        """Label a reply that no queue has asked about."""
        label = self._label_on(item, reply, correcting=correcting)
        feedback = label | {"trace_id": reply.id, "source": "simulated"}
        self._product.api("POST", "/feedback", feedback)
        self.given[kind] += 1

    def _label_on(
        self, item: LabelledText, reply: GatewayReply, *, correcting: bool
    ) -> dict[str, str | None]:
        if item.is_answered_by(reply.text):
            return {"verdict": "good"}
        note = self._note_on_form(reply.text)
        return {
            "verdict": "bad",
            "reason": "format" if note else "wrong answer",
            "note": note,
            "correction": item.label if correcting else None,
        }

    def _note_on_form(self, reply: str) -> str | None:
        """Say what is wrong with a reply's form. No note gives the right answer away."""
        if self._wants_json:
            return None if _is_json(reply) else "Malformed JSON."
        if self._choices and reply not in self._choices:
            return "An unlisted choice."
        return None


def _is_json(text: str) -> bool:
    return isinstance(parse_if_json(text), dict | list)
