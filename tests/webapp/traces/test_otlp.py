import gzip
import json
import random

import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

from tests.spans import chat, chat_span, deliver, deliver_shuffled, items_in, request_of, span
from tests.support import shared
from tests.webapp.helpers import tasks_of
from webapp.traces.models import Split

CAPTURES = [
    *("openinference", "otel-genai-spans", "otel-genai-responses", "otel-genai-events"),
    *("otel-v2-legacy-events", "otel-genai-responses-chained", "pydantic-ai"),
    "traceloop-legacy-flat",
]
AS_JSON = {"Content-Type": "application/json"}


def files_of(capture):
    return sorted(shared("data/wire").glob(f"{capture}.*.pb"))


def assert_as_expected(stored, tools=True):
    expected = json.loads(shared("data/wire/expected.json").read_text())
    assert stored["messages"] == expected["messages"]
    assert stored["tools"] == (expected["tools"] if tools else [])
    assert (stored["session_id"], stored["model"]) == ("conv-7f3a", "gpt-4o-mini-2024-07-18")
    assert not stored["incomplete"]
    calls = [
        (
            call["turn"],
            call["id"][-5:],
            call["usage"]["prompt_tokens"],
            call["usage"]["completion_tokens"],
        )
        for call in stored["calls"]
    ]
    assert calls == [(2, "mock1", 120, 48), (5, "mock2", 215, 27), (7, "mock3", 258, 16)]
    assert all(call["latency_ms"] > 0 for call in stored["calls"])


def all_tasks(project):
    return [task for split in Split for task in tasks_of(project, split, []).tasks]


@pytest.mark.parametrize("capture", CAPTURES)
def test_each_sdks_capture_is_one_trace_in_any_order_and_repetition(new_api, capture):
    api = new_api()
    for file in files_of(capture):
        path = "/v1/logs" if "logs" in file.name else "/v1/traces"
        assert api.send(path, file.read_bytes()).status_code == 200
    [stored] = api.traces()
    assert_as_expected(stored, tools=capture != "otel-v2-legacy-events")

    items = [item for file in files_of(capture) for item in items_in(file)]
    deliver(in_order := new_api(), items)
    assert_as_expected(in_order.traces()[0], tools=bool(stored["tools"]))
    for seed in range(5):
        other = new_api()
        deliver_shuffled(other, items, random.Random(seed))
        assert other.traces() == in_order.traces(), seed
        assert not other.project.originals.filter(trace=None).exists()

    reread = new_api()
    reread.post("/traces", api.export("raw"))
    assert [item["messages"] for item in reread.traces()] == [stored["messages"]]


def test_litellms_calls_are_one_trace_in_either_order(new_api):
    calls = json.loads(shared("data/wire/litellm.json").read_text())
    together = new_api()
    apart = new_api()
    together.post("/traces", calls)
    for call in [*reversed(calls), *calls]:
        apart.post("/traces", call)
    [stored] = together.traces()
    assert_as_expected(stored)
    assert apart.traces() == [stored]


def test_spans_without_content_name_the_setting(api, signed_in):
    reply = api.send("/v1/traces", files_of("otel-genai-no-content")[0].read_bytes())
    warning = ExportTraceServiceResponse.FromString(reply.content).partial_success.error_message
    page = signed_in("viewer").get("/p/shop/connect/").text
    assert "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT" in warning
    assert warning in page
    assert "1 span or other record" in page
    assert api.traces() == []


def test_dropped_attributes_are_recovered_or_else_the_trace_never_trains(new_api):
    items = items_in(files_of("openinference-overflow")[0])
    whole = new_api()
    cut = new_api()
    deliver(whole, items)
    [asked] = [
        attribute.value.string_value
        for attribute in items[0].attributes
        if attribute.key == "input.value"
    ]
    [stored] = whole.traces()
    assert stored["messages"][:-1] == json.loads(asked)["messages"]
    assert (len(stored["messages"][-1]["tool_calls"]), stored["incomplete"]) == (2, False)

    kept = [
        attribute
        for attribute in items[0].attributes
        if attribute.key != "input.value" and "tools" not in attribute.key
    ]
    items[0].ClearField("attributes")
    items[0].attributes.extend(kept)
    deliver(cut, items)
    assert [item["incomplete"] for item in cut.traces()] == [True]
    assert all_tasks(cut.project) == []
    assert cut.export("openai") == b""


def test_otlp_in_json_and_gzip(api):
    body = gzip.compress(shared("data/awkward/otlp-out-of-order.json").read_bytes())
    reply = api.send("/v1/traces/", body, **AS_JSON, **{"Content-Encoding": "gzip"})
    assert (reply.status_code, reply.json()) == (200, {})
    [stored] = api.traces()
    assert len(stored["messages"]) == 4
    assert stored["id"] == "0af7651916cd43dd8448eb211c80319d-0000000000000001"


@pytest.mark.parametrize("name", ["trace", "logs", "events"])
def test_the_specifications_examples_are_counted_and_ignored(api, project, name):
    body = shared(f"data/files/otlp-spec/{name}.json").read_bytes()
    reply = api.send("/v1/traces" if name == "trace" else "/v1/logs", body, **AS_JSON)
    assert (reply.status_code, reply.json(), api.traces()) == (200, {}, [])
    assert project.ignored_counts.get().count == 1


def test_a_bad_span_costs_no_other(api, project):
    cut = chat_span(1, 1, chat("A?", "A."), more={"gen_ai.input.messages": '[{"role": "us'})
    odd = chat_span(2, 1, chat("B?", "B."), more={"gen_ai.output.messages": "[7]"})
    reply = api.send("/v1/traces", request_of([cut, odd, chat_span(3, 1, chat("C?", "C."))]))
    refused = ExportTraceServiceResponse.FromString(reply.content).partial_success
    assert (reply.status_code, refused.rejected_spans, len(api.traces())) == (200, 2, 1)
    assert "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT" in refused.error_message
    assert [refusal.position for refusal in project.refused.order_by("pk")] == [
        "Record 1",
        "Record 2",
    ]


def test_a_body_that_is_not_otlp_is_a_400(api):
    reply = api.send("/v1/traces", b"\x0a\xff\xff rubbish")
    assert reply.status_code == 400
    assert "not an OTLP request" in Status.FromString(reply.content).message
    for body in (b"[]", b"{", b'{"resourceSpans": 7}'):
        assert api.send("/v1/traces", body, **AS_JSON).status_code == 400


def test_a_sub_agent_is_its_own_linked_trace(api):
    main = chat("Plan a trip.", "Asking the scout.", "Go on.", "Rome.", system="Lead.")
    scout = chat("Find a city.", "Rome is warm.", system="Scout.")
    deliver(api, [chat_span(1, 1, main[:3]), chat_span(1, 2, scout), chat_span(1, 3, main)])
    second, first = api.traces()
    assert (first["messages"], second["messages"]) == (main, scout)
    assert api.get(f"/traces/{second['id']}").json()["linked"] == [first["id"]]


def made_up_traffic(rng):
    """Spans and the conversations that they make. Many open in the same words."""
    spans = []
    conversations = []
    for number in range(1, 9):
        style = rng.choice(["one request", "a request a turn", "chained", "on the root span"])
        texts = [f"{number} {n}" if n > 1 else "Hi" for n in range(2 * rng.randint(1, 4))]
        whole = chat(*texts, system="Help.")
        session = f"s{number}"
        conversations.append((whole, "" if style == "one request" else session))
        for end in range(3, len(whole) + 1, 2):
            thread = 100 * number + (0 if style == "one request" else end)
            held = [whole[0], *whole[end - 2 : end]] if style == "chained" else whole[:end]
            named = session if style in ("a request a turn", "chained") else None
            api = {"openai.api.type": "responses"} if style == "chained" else {}
            spans.append(chat_span(thread, end, held, f"r{number}-{end}", named, api))
            if style == "on the root span":
                spans.append(span(thread, 999, {"session.id": session}))
    return spans, conversations


@pytest.mark.parametrize("seed", range(12))
def test_interleaved_conversations_and_their_feedback_in_any_order(new_api, seed):
    rng = random.Random(seed)
    api = new_api()
    spans, conversations = made_up_traffic(rng)
    for number in range(1, 9):
        for end in (3, 5, 7):
            api.post("/feedback", {"trace_id": f"r{number}-{end}", "verdict": "bad"})
    deliver_shuffled(api, spans, rng)

    stored = sorted(api.traces(), key=lambda item: item["id"])
    assert [(item["messages"], item["session_id"]) for item in stored] == conversations
    for number, item in enumerate(stored, 1):
        turns = list(range(2, len(item["messages"]), 2))
        assert [call["id"] for call in item["calls"]] == [f"r{number}-{turn + 1}" for turn in turns]
        assert [label["turn"] for label in item["labels"]] == turns[:3]
        assert api.export("raw", q="Hi", session=item["session_id"]).count(b"\n") >= len(turns)
    assert len(api.traces(q="Hi")) == 8


def test_stateless_responses_calls_in_one_session_stay_apart(api):
    def call(number, text, tokens):
        more = {"openai.api.type": "responses", "gen_ai.usage.input_tokens": tokens}
        return chat_span(number, number, chat(text, "spam", system="Classify."), None, "s", more)

    deliver(api, [call(1, "Win a prize today", 30), call(2, "Cheap watches, buy now", 31)])
    assert len(api.traces()) == 2


def test_a_regenerated_reply_is_a_second_trace_whichever_comes_first(new_api):
    calls = [("Q", "A"), ("Q", "A", "More?", "First."), ("Q", "A", "More?", "Second.")]
    spans = [chat_span(n, n, chat(*texts), session="s") for n, texts in enumerate(calls, 1)]
    results = []
    for order in (spans, spans[::-1], [spans[2], spans[0], spans[1]]):
        api = new_api()
        for one in order:
            deliver(api, [one])
        results.append(sorted(api.traces(), key=lambda item: item["id"]))
    assert [item["messages"] for item in results[0]] == [chat(*calls[1]), chat(*calls[2])]
    assert results[0] == results[1] == results[2]
