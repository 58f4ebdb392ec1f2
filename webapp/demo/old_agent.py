"""A script that stands in for the agent now in production, and the reviewer of its traces."""

import random
from typing import Any

from learning.types.tool_calls import ToolCall, call_id
from webapp.demo.mailbox import UNKNOWN, Mailbox, Question

_NAMES_THE_SENDER = 0.2
_TAKES_THE_NEWEST = 0.9


def converse(mailbox: Mailbox, question: Question, rng: random.Random) -> list[dict[str, Any]]:
    """Return the old agent's conversation about a question.

    It often reads the newest hit whoever sent it, and guesses where a mail does not say.
    """
    messages = question.messages

    def call(tool: str, **arguments: Any) -> None:
        written = ToolCall(tool, arguments).as_openai_call(call_id(len(messages)))
        result = {"tool_call_id": written["id"], "content": mailbox.call(tool, arguments)}
        messages.append({"role": "assistant", "content": None, "tool_calls": [written]})
        messages.append({"role": "tool"} | result)

    query = question.subject
    if rng.random() < _NAMES_THE_SENDER:
        query = f"{query} {question.sender}"
    call("search", query=query)
    hits = mailbox.search(query)
    answer = UNKNOWN
    if rng.random() > _TAKES_THE_NEWEST:
        hits = [hit for hit in hits if hit.sender == question.sender]
    if hits:
        call("read", id=hits[0].id)
        guess = rng.choice([UNKNOWN, *hits[0].facts.values()])
        answer = hits[0].facts.get(question.fact, guess)
    return [*messages, {"role": "assistant", "content": answer}]


def labels_on(question: Question, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a good label, or else labels on the first wrong turn and the right answer."""
    last = len(messages) - 1
    misread = [
        position - 1
        for position, message in enumerate(messages)
        if (message["content"] or "").startswith("From ")
        and question.sender not in message["content"]
    ]
    labels: list[dict[str, Any]] = [
        {"verdict": "bad", "turn": turn, "note": "It read another person's mail."}
        for turn in misread
    ]
    if messages[last]["content"] != question.answer:
        labels.append({"verdict": "bad", "turn": last, "correction": question.answer})
    if not labels:
        labels = [{"verdict": "good"}]
    return [label | {"source": "simulated"} for label in labels]
