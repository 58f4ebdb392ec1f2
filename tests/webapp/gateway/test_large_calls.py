import openai
import pytest

from tests.support import wait_for
from tests.webapp.gateway.asking import ask, provider


def test_a_long_agent_conversation_with_an_image_passes_and_too_many_values_do_not(client, api):
    properties = {f"field_{number}": {"type": "string"} for number in range(20)}
    tools = [
        {
            "type": "function",
            "function": {"name": f"t{n}", "parameters": {"properties": properties}},
        }
        for n in range(30)
    ]
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 1_000_000}}
    call = {"id": "c", "type": "function", "function": {"name": "t0", "arguments": "{}"}}
    step = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": "[" + "{}," * 1000 + "{}]"},
    ]
    messages = [{"role": "user", "content": [image]}, *step * 200]

    with provider(api):
        api.post("/champion", {"candidate": "paid"}, "PUT")
        ask(client, messages, tools=tools)
        with pytest.raises(openai.APIStatusError, match="250,000 JSON values") as refusal:
            ask(client, extra_body={"extra": [0] * 250_000})
    assert refusal.value.status_code == 413
    assert [len(trace["messages"]) for trace in wait_for(api.traces, 30)] == [402]
