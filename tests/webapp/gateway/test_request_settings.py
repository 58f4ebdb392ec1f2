from tests.spans import chat_span, deliver
from tests.webapp.gateway.asking import DOG, ask, text


def test_a_call_keeps_what_its_caller_sent_and_a_span_adds_nothing(client, api):
    switches = {"chat_template_kwargs": {"enable_thinking": False}}
    reply = ask(client, stop="horse", extra_body=switches)
    messages = [*DOG, {"role": "assistant", "content": text(reply)}]
    deliver(api, [chat_span(1, 1, messages, reply.id, more={"gen_ai.request.top_k": 40})])
    [call] = api.get(f"/traces/{reply.id}").json()["calls"]
    assert call["span"]
    expected = {"temperature": 0, "max_tokens": 4, "stop": ["horse"]} | switches
    assert call["request_settings"] == expected
