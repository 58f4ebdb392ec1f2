"""Attempts at one support task, which pass or fail by the calls that they make."""

from learning.types import Reply
from learning.types.tool_calls import ToolCall

LOOK = ToolCall("get_order", {"id": 7})
REFUND = ToolCall("refund", {"id": 7, "amount": 20})
OVERPAY = ToolCall("refund", {"id": 7, "amount": 200})


def attempt(*calls, question="Please refund order 7.", answer="Done."):
    """Return messages in which the calls are at turns 1, 3, 5 and so on, before the answer."""
    messages = [{"role": "user", "content": question}]
    for call in calls:
        messages.append(Reply(calls=(call,)).as_message(len(messages)))
        messages.append({"role": "tool", "content": "ok"})
    return [*messages, {"role": "assistant", "content": answer}]


def passing(name="pass", calls=(LOOK, REFUND), source="reviewer", **fields):
    labels = [{"verdict": "good", "source": source}]
    shared = {"group": "refund", "split": "train"}
    return {"id": name, "messages": attempt(*calls), "labels": labels} | shared | fields


def failing(name="failure", source="reviewer", note=None, **fields):
    """Return a record whose second reply, at turn 3, refunds too much."""
    labels = [{"verdict": "bad", "source": source, "note": note}]
    return passing(name, (LOOK, OVERPAY), labels=labels) | fields
