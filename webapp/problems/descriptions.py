"""Reads a failure's text, and finds the failures that are typical of a problem."""

from collections.abc import Sequence

import numpy as np

from learning.problems.clustering import Vectors, most_typical
from learning.problems.wording import FailureText
from learning.types import Reply, text_of
from learning.types.records import DELETED
from webapp.problems.models import SHAPING, Failure, Problem
from webapp.traces.models import Label, Trace

_LONGEST_NOTE = 600
_LONGEST_QUESTION = 400
_LONGEST_REPLY = 200
_MEMBERS_READ = 100


def is_note(text: str) -> bool:
    return text.strip() not in ("", DELETED)


def question_and_reply(trace: Trace, turn: int | None) -> tuple[str, str]:
    """Return what was asked, and the flagged reply. A verdict on the whole names no reply."""
    if turn is None or turn >= len(trace.messages):
        return trace.conversation.opening[:_LONGEST_QUESTION], ""
    questions = [message for message in trace.messages[:turn] if message["role"] == "user"]
    # A retrieval assistant's question comes after its context.
    question = text_of(questions[-1])[-_LONGEST_QUESTION:] if questions else ""
    return question, Reply.of(trace.messages[turn]).text.strip()[:_LONGEST_REPLY]


def text_of_failure(label: Label) -> FailureText:
    note = label.note.strip()[:_LONGEST_NOTE] if is_note(label.note) else ""
    question, reply = question_and_reply(label.trace, label.turn) if label.trace else ("", "")
    return FailureText(note, question, reply)


def typical_labels(problem: Problem) -> list[Label]:
    """Return the labels of the problem's latest training failures, the most typical first."""
    members = problem.failures.filter(SHAPING).select_related("label__trace").order_by("-pk")
    failures = with_one_embedder(list(members[:_MEMBERS_READ]))
    if not failures:
        return []
    return [failures[row].label for row in most_typical(vectors_of(failures))]


def with_one_embedder(failures: list[Failure]) -> list[Failure]:
    """Keep the failures that can be compared with the first, as after a change of embedder."""
    return [failure for failure in failures if failure.embedder == failures[0].embedder]


def vectors_of(failures: Sequence[Failure]) -> Vectors:
    if not failures:
        return np.empty((0, 0), np.float32)
    return np.stack([failure.vector for failure in failures])
