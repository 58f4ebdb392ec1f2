"""The real `openai` and `anthropic` clients, through the gateway."""

import openai
import pytest
from starlette.responses import JSONResponse, Response

from tests.support import wait_for
from tests.webapp.gateway.asking import DOG, call_piece, delta, provider
from tests.webapp.gateway.test_full_disk import full_disk
from tests.webapp.helpers import go_live
from tests.webapp.privacy.erasing import erased
from webapp.releases.status import Status

anthropic = pytest.importorskip("anthropic")

SCHEMA = {"type": "object", "properties": {"order": {"type": "integer"}}}
FUNCTION = {"type": "function", "name": "refund", "parameters": SCHEMA, "strict": False}
TOOL = {"name": "refund", "input_schema": SCHEMA}
STREAMED_CALL = [
    delta(role="assistant", reasoning="It is due."),
    delta(content="One moment."),
    call_piece(0, '{"order"', id="c1", name="refund"),
    call_piece(0, ": 7}"),
    delta("tool_calls"),
    {"choices": [], "usage": {"prompt_tokens": 30, "completion_tokens": 5}},
]
ROLES = ["system", "user", "assistant", "tool", "assistant"]
GREEDY = {"model": "shop", "extra_body": {"temperature": 0}}


@pytest.fixture
def claude(client):
    address = str(client.base_url).removesuffix("v1/")
    return anthropic.Anthropic(base_url=address, api_key=client.api_key, max_retries=0)


@pytest.fixture
def paid(client, api):
    """The champion, which speaks only chat completions."""
    with provider(api) as paid:
        api.post("/champion", {"candidate": "paid"}, "PUT")
        yield paid


def respond(client, **options):
    return client.responses.create(input=DOG, max_output_tokens=4, **GREEDY | options)


def message(claude, **options):
    system, question = DOG
    options = GREEDY | {"system": system["content"], "messages": [question]} | options
    return claude.messages.create(max_tokens=4, **options)


def roles_in(trace):
    return [message["role"] for message in trace["messages"]]


def test_an_adapter_answers_both_apis_and_each_call_takes_feedback(client, claude, api):
    response = respond(client, user="ada", store=False)
    reply = message(claude, metadata={"user_id": "bo"})
    assert (response.output_text, response.model, response.status) == ("fruit", "shop", "completed")
    assert ([block.text for block in reply.content], reply.stop_reason) == (["fruit"], "end_turn")
    assert (response._request_id, reply._request_id) == (response.id, reply.id)

    for call_id, user in ((response.id, "ada"), (reply.id, "bo")):
        api.post("/feedback", {"trace_id": call_id, "verdict": "bad"})
        stored = api.get(f"/traces/{call_id}").json()
        assert (stored["user_id"], stored["model"], len(stored["labels"])) == (user, "old", 1)
        assert stored["messages"][:-1] == DOG
        assert stored["calls"][0]["request_settings"] == {"temperature": 0, "max_tokens": 4}

    assert respond(client, extra_headers={"X-Tracewheel-Candidate": "new"}).output_text == "animal"
    assert [model.display_name for model in claude.models.list()] == ["shop"]
    raw = client.responses.with_raw_response.create(model="shop", input="dog", store=False)
    assert raw.headers["x-tracewheel-ignored"] == "store"


def test_a_tool_loop_of_responses_is_one_trace_however_it_sends_its_history(client, paid, api):
    result = {"type": "function_call_output", "call_id": "c1", "output": "Refunded."}
    options = {"model": "shop", "instructions": "Help.", "tools": [FUNCTION]}
    sent = []
    for user in ("ada", "bo"):
        paid.reply = STREAMED_CALL
        with client.responses.stream(input="Refund 7.", user=user, **options) as stream:
            deltas = [event.delta for event in stream if event.type.endswith(".delta")]
            first = stream.get_final_response()
        assert deltas == ["It is due.", "One moment.", '{"order"', ": 7}"]
        assert first.usage.total_tokens == 35

        paid.reply = {"content": "Done."}
        question = {"role": "user", "content": "Refund 7."}
        history = {
            "ada": {"input": [question, *first.output, result], "user": "ada"},
            "bo": {"input": [result], "previous_response_id": first.id},
        }
        last = client.responses.create(**options, **history[user], metadata={"plan": "pro"})
        sent.append(paid.requests[-1].body)

        stored = api.get(f"/traces/{last.id}").json()
        assert (roles_in(stored), stored["metadata"]) == (ROLES, {"plan": "pro"})
        assert [call["id"] for call in stored["calls"]] == [first.id, last.id]
    assert sent[0] | {"user": "bo"} == sent[1]
    assert "metadata" not in sent[0]

    # As at OpenAI, instructions do not carry over.
    client.responses.create(model="shop", input="Thanks.", previous_response_id=last.id)
    assert roles_in(paid.requests[-1].body) == [*ROLES[1:], "user"]


def test_a_response_is_not_continued_once_erased_or_from_masked_text(client, project, api):
    first = respond(client, user="ada")
    second = respond(client, previous_response_id=first.id)
    erased(api, "ada")
    assert api.traces() == []
    api.post("/traces", {"id": "resp_1", "messages": [*DOG, {"role": "assistant", "content": "?"}]})
    for unknown in (second.id, "resp_1"):
        with pytest.raises(openai.BadRequestError, match="has no response") as refusal:
            respond(client, previous_response_id=unknown)
        assert refusal.value.code == "previous_response_not_found"

    api.post("/privacy", {"masked": ["email"]}, "PUT")
    with pytest.raises(openai.BadRequestError, match="masks personal data"):
        respond(client, previous_response_id=respond(client).id)


def test_a_tool_loop_of_messages_is_one_trace(claude, paid, api):
    options = {"model": "shop", "max_tokens": 50, "system": "Help.", "tools": [TOOL]}
    options["thinking"] = {"type": "adaptive"}
    turns = [{"role": "user", "content": "Refund 7."}]
    paid.reply = STREAMED_CALL
    with claude.messages.stream(messages=turns, **options) as stream:
        assert list(stream.text_stream) == ["One moment."]
        first = stream.get_final_message()
    thinking, _, call = first.content
    assert (thinking.thinking, call.name, call.input) == ("It is due.", "refund", {"order": 7})
    assert (first.stop_reason, first.usage.input_tokens) == ("tool_use", 30)

    result = {"type": "tool_result", "tool_use_id": call.id, "content": "No.", "is_error": True}
    turns += [
        {"role": "assistant", "content": first.content},
        {"role": "user", "content": [result]},
    ]
    paid.reply = {"content": "It failed."}
    last = claude.messages.create(messages=turns, **options)

    [stored] = api.traces()
    assert (roles_in(stored), stored["messages"][3]["is_error"]) == (ROLES, True)
    assert [call["id"] for call in stored["calls"]] == [first.id, last.id]
    sent = paid.requests[-1].body["messages"]
    assert sent[2]["reasoning_content"] == "It is due."
    assert sent[3] == {"role": "tool", "tool_call_id": "c1", "content": "No."}
    # Its raw records can be imported again.
    again = api.post("/traces", api.export("raw")).json()
    assert (again["rejected"], len(api.traces())) == ([], 1)


def test_errors_take_each_apis_own_form(client, claude, paid, api, settings):
    def error_type(exception, ask):
        with pytest.raises(exception) as refusal:
            ask()
        assert refusal.value.body["type"] == "error"
        return refusal.value.body["error"]["type"]

    stranger = claude.with_options(api_key="wrong")
    assert error_type(anthropic.AuthenticationError, lambda: message(stranger)) == (
        "authentication_error"
    )
    for ask in (
        lambda: message(claude, model="other"),
        lambda: claude.messages.count_tokens(model="shop", messages=DOG[1:]),
    ):
        assert error_type(anthropic.NotFoundError, ask) == "not_found_error"
    assert error_type(anthropic.BadRequestError, lambda: message(claude, messages=[])) == (
        "invalid_request_error"
    )
    paid.reply = Response(status_code=429)
    assert error_type(anthropic.RateLimitError, lambda: message(claude)) == "rate_limit_error"
    with pytest.raises(openai.NotFoundError, match="serves POST /v1/responses"):
        client.responses.retrieve("resp_1")
    with pytest.raises(openai.BadRequestError, match="this web_search"):
        respond(client, tools=[{"type": "web_search"}])

    paid.reply = [delta(content="Half"), {"error": {"message": "Overloaded."}}]
    with pytest.raises(openai.APIError, match="Overloaded"):
        list(respond(client, stream=True))
    assert error_type(anthropic.APIStatusError, lambda: list(message(claude, stream=True))) == (
        "api_error"
    )
    failed = api.traces(tag="failed")
    assert [trace["messages"][-1]["content"] for trace in failed] == ["Half", "Half", None]

    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 10
    assert error_type(anthropic.APIStatusError, lambda: message(claude)) == "request_too_large"


def test_a_call_that_cannot_be_stored_is_refused_in_each_api(client, claude, settings):
    settings.REFUSE_WHEN_DISK_FULL = True
    with full_disk():
        with pytest.raises(openai.APIError, match="disk is full"):
            list(respond(client, stream=True))
        with pytest.raises(anthropic.APIStatusError, match="disk is full") as refusal:
            message(claude)
    assert refusal.value.body["error"]["type"] == "overloaded_error"


def test_the_fallback_answers_when_the_champion_fails_or_cannot_be_translated(
    client, claude, paid, api
):
    api.post("/fallback", {"candidate": "new"}, "PUT")
    paid.reply = Response(status_code=500)
    assert list(respond(client, stream=True))[-1].response.output_text == "animal"
    paid.reply = {"tool_calls": [{"id": "c1", "function": {"name": "refund", "arguments": "7"}}]}
    assert message(claude).content[0].text == "animal"


def test_a_champion_may_take_the_limit_under_its_other_name(claude, paid):
    refusal = {"error": {"message": "Use max_completion_tokens.", "param": "max_tokens"}}
    paid.reply = JSONResponse(refusal, 400)
    with pytest.raises(anthropic.BadRequestError):
        message(claude)
    assert paid.requests[1].body["max_completion_tokens"] == 4


def test_a_challengers_prompt_its_shadow_and_its_arm_hold_in_both_apis(
    client, claude, paid, project, api
):
    api.post("/variants", {"candidate": "paid", "system_prompt": "Be kind."})
    go_live(project, "prompt-1", Status.SHADOW, shadow_requests=2)
    respond(client)
    message(claude)
    wait_for(lambda: api.post("/releases/1/check").json()["shadow"]["requests"] == 2, 30)
    prompts = sorted(request.body["messages"][0]["content"] for request in paid.requests)
    assert prompts == ["Be kind."] * 2 + [DOG[0]["content"]] * 2

    api.post("/releases/1/live")
    for number in range(8):
        respond(client, user=f"u{number}")
        message(claude, metadata={"user_id": f"u{number}"})
    served = {
        (trace["user_id"], call["arm"], call["candidate"])
        for trace in api.traces()
        for call in trace["calls"]
        if trace["user_id"]
    }
    assert len(served) == 8
    assert {entry[1:] for entry in served} == {("champion", "paid"), ("challenger", "prompt-1")}
