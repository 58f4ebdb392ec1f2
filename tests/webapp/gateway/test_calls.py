import json
import shutil
from contextlib import closing
from http.client import HTTPConnection

import openai
import pytest
from django.conf import settings
from starlette.responses import JSONResponse

from tests import tiny
from tests.spans import chat_span, request_of
from tests.support import wait_for
from tests.webapp.gateway.asking import DOG, ask, delta, provider, text
from tests.webapp.helpers import go_live
from webapp.deployments.models import Candidate, Champion, Replica
from webapp.gateway.recorder import Recorder
from webapp.projects.actions import create_api_key, revoke_api_key


def test_calls_that_continue_a_conversation_are_one_trace(client, api):
    first = ask(client)
    more = [first.choices[0].message.model_dump(), {"role": "user", "content": "pear"}]
    second = ask(client, DOG + more)
    for reply, verdict in ((first, "bad"), (second, "good")):
        api.post("/feedback", {"trace_id": reply.id, "verdict": verdict})
    [stored] = api.get("/traces").json()["items"]
    assert api.get(f"/traces/{second.id}").json() == stored
    assert [(label["turn"], label["verdict"]) for label in stored["labels"]] == [
        (2, "bad"),
        (4, "good"),
    ]
    assert (first.model, text(first)) == ("shop", "fruit")
    assert [model.id for model in client.models.list()] == ["shop"]


@pytest.mark.parametrize("joined_by", ["reply id", "traceparent", "reply id, with no messages"])
def test_a_call_that_also_comes_by_otlp_is_one_record(client, api, joined_by):
    caller = {"traceparent": f"00-{1:032x}-{7:016x}-01"} if joined_by == "traceparent" else {}
    reply = ask(client, extra_headers=caller, user="ada")
    said = [] if "no messages" in joined_by else [*DOG, {"role": "assistant", "content": "fr"}]
    span = chat_span(1, 7, said, reply=None if caller else reply.id, session="s")
    assert api.send("/v1/traces", request_of([span])).content == b""
    [stored] = api.traces()
    [call] = stored["calls"]
    assert (stored["id"], stored["user_id"], stored["session_id"]) == (reply.id, "ada", "s")
    assert (call["candidate"], call["span"]) == ("old", f"{7:016x}")
    assert stored["messages"][-1]["content"] == "fruit"
    assert api.traces(adapter="old") == [stored]


def test_a_removed_candidate_answers_nobody(client, api):
    assert api.post("/candidates/new", {}, "DELETE").status_code == 200
    with pytest.raises(openai.NotFoundError, match="no candidate named new"):
        ask(client, extra_headers={"X-Tracewheel-Candidate": "new"})


def test_an_admin_can_ask_a_candidate_and_nothing_is_recorded(client, project, api):
    pinned = {"X-Tracewheel-Candidate": "new"}
    assert text(ask(client, extra_headers=pinned)) == "animal"
    assert api.traces() == []
    key = create_api_key(project=project, name="app", scopes=["inference"], actor="test")
    with pytest.raises(openai.PermissionDeniedError):
        ask(client.with_options(api_key=key), extra_headers=pinned)


def test_a_revoked_key_is_refused_at_once(client, project):
    ask(client)
    revoke_api_key(key=project.keys.get(), actor="test")
    with pytest.raises(openai.AuthenticationError):
        ask(client)


@pytest.mark.parametrize("named_by", ["user", "session", "opening"])
def test_a_live_test_splits_units_and_keeps_each_in_one_arm(client, project, api, named_by):
    go_live(project)

    def converse(n, opening):
        who = {
            "user": {"user": f"u{n}"},
            "session": {"extra_headers": {"X-Tracewheel-Session": f"s{n}"}},
        }
        messages = tiny.messages(opening if named_by == "opening" else "dog")
        for _ in range(2):
            reply = ask(client, messages, **who.get(named_by, {}))
            messages += [{"role": "assistant", "content": text(reply)}, DOG[1]]

    for n, (opening, _) in enumerate(tiny.questions(12)):
        converse(n, opening)
    served = [
        [(call["arm"], call["candidate"]) for call in trace["calls"]] for trace in api.traces()
    ]
    assert [first for first, _ in served] == [second for _, second in served]
    assert {first for first, _ in served} == {("champion", "old"), ("challenger", "new")}


def test_the_champion_answers_for_a_failing_challenger_which_scores_zero(client, project, api):
    go_live(project)
    shutil.rmtree(project.candidates.get(name="new").adapter.path)
    replies = [ask(client, user=f"u{n}") for n in range(10)]
    for reply in replies:
        api.post("/feedback", {"trace_id": reply.id, "verdict": "good"})
    live = api.post("/releases/1/check").json()["live"]
    assert {text(reply) for reply in replies} == {"fruit"}
    assert (live["units"], live["champion"]["mean"], live["challenger"]["mean"]) == (10, 1, 0)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"model": "other"}, openai.NotFoundError),
        ({"messages": []}, openai.BadRequestError),
        ({"max_tokens": 0}, openai.BadRequestError),
        ({"extra_headers": {"Authorization": "Bearer wrong"}}, openai.AuthenticationError),
        ({"extra_headers": {"X-Tracewheel-Candidate": "nobody"}}, openai.NotFoundError),
    ],
)
def test_errors_come_in_openais_form(client, options, error):
    with pytest.raises(error) as caught:
        ask(client, **options)
    assert caught.value.body["message"]


def test_a_streamed_reply_equals_a_whole_one_and_is_stored_whole(client, api):
    options = {"extra_headers": {"X-Tracewheel-Candidate": "base"}, "max_tokens": 6}
    pieces = [chunk.choices[0].delta.content for chunk in ask(client, stream=True, **options)]
    assert "".join(pieces) == text(ask(client, **options))
    assert len(pieces) > 2
    *chunks, last = ask(client, stream=True, n=2, stream_options={"include_usage": True})
    assert {(chunk.id, chunk.model) for chunk in chunks} == {(last.id, "shop")}
    assert {chunk.choices[0].index for chunk in chunks} == {0, 1}
    stored = api.get(f"/traces/{last.id}").json()
    assert stored["messages"][-1] == {"role": "assistant", "content": "fruit"}
    assert stored["calls"][0]["usage"] == last.usage.model_dump(exclude_none=True)
    assert stored["calls"][0]["adapter"].startswith("shop-old-")


def test_another_provider_can_be_the_first_champion(client, project, api):
    with provider(api, system_prompt="Be brief.", input_price=2, output_price=10) as paid:
        api.post("/champion", {"candidate": "paid"}, "PUT")
        schema = {"type": "json_schema", "json_schema": {"name": "it", "schema": {}}}
        reply = ask(client, response_format=schema, extra_body={"novel": [1]})
    [sent] = paid.requests
    assert (text(reply), reply.extra, sent.headers["authorization"]) == (
        "Paid.",
        1,
        "Bearer sk-secret",
    )
    assert (sent.body["model"], sent.body["novel"], sent.body["response_format"]) == (
        "big",
        [1],
        schema,
    )
    assert sent.body["messages"][0]["content"] == "Be brief."
    assert api.traces()[0]["calls"][0]["usage"]["cost"] == pytest.approx(0.0003)
    kept = [settings.HOME.joinpath("routing.json").read_text(), api.get("/deployments").text]
    assert "sk-secret" not in str([*kept, *Replica.objects.values(), *project.audit_log.values()])
    assert api.post("/champion", {"candidate": "new"}, "PUT").status_code == 409


def test_streamed_tool_calls_reach_the_client_and_the_trace(client, api):
    call = {
        "index": 0,
        "id": "c1",
        "type": "function",
        "function": {"name": "find", "arguments": ""},
    }
    parts = [{"index": 0, "function": {"arguments": part}} for part in ('{"city": ', '"Köln"}')]
    usage = {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 2}}
    with provider(api) as paid:
        api.post("/champion", {"candidate": "paid"}, "PUT")
        paid.reply = [
            *(delta(tool_calls=[part]) for part in (call, *parts)),
            delta("tool_calls"),
            usage,
        ]
        chunks = list(ask(client, stream=True))
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None, None, None, "tool_calls"]
    [stored] = api.traces()
    function = {"name": "find", "arguments": '{"city": "Köln"}'}
    assert stored["messages"][-1]["tool_calls"] == [
        {"id": "c1", "type": "function", "function": function}
    ]
    assert stored["calls"][0]["usage"] == usage["usage"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_cancels_the_upstream_request(client, api, stream):
    with provider(api) as paid:
        api.post("/champion", {"candidate": "paid"}, "PUT")
        paid.reply = [delta(content="Well"), None] if stream else None
        if stream:
            with ask(client, stream=True) as chunks:
                next(chunks)
        else:
            with closing(HTTPConnection(client.base_url.host, client.base_url.port)) as caller:
                body = json.dumps({"model": "shop", "messages": DOG})
                headers = {"Authorization": f"Bearer {api.key}"}
                caller.request("POST", "/v1/chat/completions", body, headers)
                wait_for(lambda: paid.requests, 30)
        wait_for(lambda: paid.hung_up, 30)
    [stored] = wait_for(api.traces, 30)
    assert (stored["messages"][-1]["content"], stored["incomplete"]) == (
        "Well" if stream else None,
        True,
    )
    assert "hung up" in stored["calls"][0]["error"]


def test_a_stream_that_breaks_raises_in_the_client_and_is_kept_as_failed(client, api):
    with provider(api) as paid:
        api.post("/champion", {"candidate": "paid"}, "PUT")
        paid.reply = [delta(content="Half")]
        with pytest.raises(openai.APIError, match="ended before"):
            list(ask(client, stream=True))
    assert [trace["messages"][-1]["content"] for trace in api.traces(tag="failed")] == ["Half"]


def test_the_upstreams_error_reaches_the_client_and_a_retry_continues_the_conversation(client, api):
    error = {"message": "Slow down.", "type": "tokens", "code": "rate_limit_exceeded"}
    later = [*DOG, {"role": "assistant", "content": "Paid."}, DOG[1]]
    with provider(api) as paid:
        api.post("/champion", {"candidate": "paid"}, "PUT")
        ask(client)
        paid.reply = JSONResponse({"error": error}, 429, {"Retry-After": "7"})
        with pytest.raises(openai.RateLimitError) as caught:
            ask(client, later)
        paid.reply = JSONResponse({"error": {"message": "Wrong key sk-secret."}}, 401)
        with pytest.raises(openai.InternalServerError, match="refuses Tracewheel's key"):
            ask(client, later)
        paid.reply = {"content": "Paid."}
        ask(client, later)
    assert (caught.value.code, caught.value.response.headers["retry-after"]) == (error["code"], "7")
    assert api.get(f"/traces/{caught.value.request_id}").json()["tags"] == ["failed"]
    assert sorted((len(trace["calls"]), trace["incomplete"]) for trace in api.traces()) == [
        (1, True),
        (1, True),
        (2, False),
    ]
    assert b"sk-secret" not in api.export()


def test_masking_comes_before_the_spool_and_the_model_gets_the_real_text(
    start_gateway, api, monkeypatch
):
    api.post("/privacy", {"masked": ["email"]}, "PUT")
    lines = []
    record = Recorder.record
    monkeypatch.setattr(
        Recorder, "record", lambda self, line: (lines.append(line), record(self, line))
    )
    with provider(api) as paid:
        Champion.objects.update(candidate=Candidate.objects.get(name="paid"))
        paid.reply = {"content": "Sent to bo@example.org."}
        with start_gateway() as client:
            reply = ask(client, tiny.messages("I am ada@example.org"))
    assert text(reply) == "Sent to bo@example.org."
    assert "ada@example.org" in str(paid.requests[0].body)
    assert [b"example.org" in line for line in lines] == [False]
    assert "[email-" in api.get(f"/traces/{reply.id}").json()["messages"][-1]["content"]
