"""What is particular to other providers: their streams, and the fields that they refuse."""

from contextlib import suppress

import openai
import pytest
from starlette.responses import JSONResponse, Response

from tests.stand_in import stand_in
from tests.streams import END, SIGNATURE, STREAMS, A, call, chunk, event_text, misread_streams
from tests.webapp.gateway.asking import DOG, ask, provider, text


def streamed(chunks):
    return Response(event_text(chunks), media_type="text/event-stream")


@pytest.mark.parametrize("get_streams", [lambda: STREAMS, misread_streams], ids=["made", "samples"])
def test_a_stream_is_stored_as_its_import_is(client, api, get_streams):
    expected = {}
    with provider(api) as paid:
        api.post("/champion", {"candidate": "paid"}, "PUT")
        for name, (chunks, fields, incomplete) in get_streams().items():
            paid.reply = streamed(chunks)
            messages = [{"role": "user", "content": name}]
            with suppress(openai.APIError):
                list(ask(client, messages, stream=True))
            expected[name] = ({"role": "assistant", "content": None} | fields, incomplete)

    stored = {
        trace["messages"][0]["content"]: (trace["messages"][-1], trace["incomplete"])
        for trace in api.traces()
    }
    assert stored == expected


def test_the_caller_hears_of_an_error_and_the_fallback_steps_in_before_any_text(client, api):
    with provider(api) as paid:
        api.post("/champion", {"candidate": "paid"}, "PUT")
        api.post("/fallback", {"candidate": "new"}, "PUT")
        paid.reply = streamed([chunk(content="Half"), chunk("error")])
        with pytest.raises(openai.APIError, match="finish_reason is 'error'"):
            list(ask(client, stream=True))

        paid.reply = streamed([chunk("error")])
        pieces = [each.choices[0].delta.content for each in ask(client, stream=True)]
        paid.reply = JSONResponse({"choices": [{"message": {}, "finish_reason": "error"}]})
        assert ("".join(pieces), text(ask(client))) == ("animal", "animal")


def test_a_signature_stays_in_the_trace_when_the_conversation_goes_on(client, api):
    signed = call("c1", A) | SIGNATURE
    turn = {"role": "assistant", "content": None, "tool_calls": [signed]}
    with provider(api) as paid:
        api.post("/champion", {"candidate": "paid"}, "PUT")
        paid.reply = streamed([chunk(tool_calls=[signed]), END])
        list(ask(client, stream=True))
        paid.reply = {"content": "Done."}
        ask(client, [*DOG, turn, {"role": "tool", "tool_call_id": "c1", "content": "ok"}])
    [trace] = api.traces()
    assert trace["messages"][-3] == paid.requests[1].body["messages"][-2] == turn


def strict(request):
    for name in ("top_k", "max_tokens", "stream_options", "response_format"):
        if name in request:
            return JSONResponse({"error": {"message": f"Unsupported parameter: '{name}'."}}, 400)
    return streamed([chunk("stop", content="Yes.")]) if request.get("stream") else "Yes."


def test_only_the_fallback_drops_the_callers_fields_that_its_provider_refuses(client, api):
    question = [{"role": "user", "content": "Well?"}]
    options = {"extra_body": {"top_k": 5}}
    with provider(api) as paid, stand_in(strict) as spare:
        api.post("/candidates", {"name": "spare", "model": "m", "url": spare.url})
        api.post("/champion", {"candidate": "paid"}, "PUT")
        api.post("/fallback", {"candidate": "spare"}, "PUT")
        spare.requests.clear()
        paid.reply = Response(status_code=500)
        assert [text(ask(client, question, **options)) for _ in range(2)] == ["Yes.", "Yes."]
        assert len(spare.requests) == 4
        sent = {"model": "m", "messages": question, "temperature": 0, "max_completion_tokens": 4}
        assert spare.requests[-1].data == sent
        with pytest.raises(openai.BadRequestError, match="response_format"):
            ask(client, question, response_format={"type": "json_object"})

        api.post("/champion", {"candidate": "spare"}, "PUT")
        with pytest.raises(openai.BadRequestError, match="top_k"):
            ask(client, question, **options)
        [only] = ask(client, question, stream=True, max_tokens=openai.omit)
        assert only.choices[0].delta.content == "Yes."


def test_a_null_in_a_candidates_decoding_leaves_the_field_out(client, api):
    with provider(api, decoding={"temperature": None}) as paid:
        api.post("/champion", {"candidate": "paid"}, "PUT")
        ask(client)
    assert paid.requests[0].body.keys() == {"model", "messages", "max_tokens"}
