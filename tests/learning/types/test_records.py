from typing import Literal

from learning.types.records import (
    DELETED,
    ExcerptMessage,
    Record,
    SystemText,
    TraceExcerpt,
    excerpted_trace_ids,
    without_customer_text,
)


class Case(TraceExcerpt):
    reply: str
    reward: float
    term: SystemText = ""
    verdict: Literal["good", "bad"] | None = None
    messages: list[ExcerptMessage] = []


class Report(Record):
    title: str
    cases: dict[str, list[Case]]


def case(trace_id, text):
    return {
        "trace_id": trace_id,
        "reply": text,
        "reward": 0.5,
        "term": "polite",
        "verdict": "bad",
        "messages": [{"role": "user", "content": text}],
        "undeclared": {"note": text},
    }


def report(*cases):
    return {"title": "Regressions", "cases": {"worse": list(cases)}}


def test_a_record_gives_back_exactly_what_was_stored():
    stored = report(case("a", "Hello"), {"reply": "", "reward": 1.0})
    assert Report.model_validate(stored).as_json() == stored


def test_erasure_takes_all_text_of_the_named_traces_but_system_text():
    parsed = Report.model_validate(report(case("a", "I am Ada"), case("b", "I am Bo")))
    assert list(excerpted_trace_ids(parsed)) == ["a", "b"]
    erased = without_customer_text(parsed, {"a"})
    assert erased.as_json() == report(case("a", DELETED), case("b", "I am Bo"))
