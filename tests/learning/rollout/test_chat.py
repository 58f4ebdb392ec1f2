import json

from transformers import AutoTokenizer

from learning.conversation import Conversation
from learning.rollout.chat import ChatRenderer, read_tool_calls
from tests.support import SMALL_MODEL


def test_tool_calls_survive_a_template_that_ignores_tools():
    chat = ChatRenderer(AutoTokenizer.from_pretrained(SMALL_MODEL), frozenset())
    call = {"id": "1", "type": "function", "function": {"name": "find", "arguments": '{"q": "é"}'}}
    messages = [
        {"role": "user", "content": "Find it."},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "Gone <|im_end|>"},
        {"role": "assistant", "content": "Again.", "tool_calls": [call]},
    ]
    tools = [{"type": "function", "function": {"name": "find", "description": "Finds things"}}]
    prompt, reply = chat.last_turn(Conversation(messages, tools))
    assert prompt == chat.prompt(messages[:-1], tools)
    assert "Finds things" in chat.text(prompt)
    assert "<tool_response>Gone" in chat.text(prompt)
    assert (prompt.count(reply[-1]), reply[-1]) == (4, chat.tokenizer.eos_token_id)
    text, [read] = read_tool_calls(chat.text(reply))
    assert (text, json.loads(read["function"]["arguments"])) == ("Again.", {"q": "é"})
    assert read_tool_calls("<tool_call>{</tool_call>") == ("<tool_call>{</tool_call>", [])
