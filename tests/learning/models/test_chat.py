import pytest
from transformers import AutoTokenizer

from learning.models.call_syntax import CallSyntax
from learning.models.chat import ChatRenderer
from learning.types import Conversation
from learning.types.tool_calls import Call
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
    assert chat.read(reply, tools) == ("Again.", [Call("find", {"q": "é"})], False)
    assert chat.read(chat.reply("<tool_call>{</tool_call>"), tools)[1:] == ([], True)


SAMPLED = '{"pin": "thread", "tack": "yarn"}'
TAGS = "<c>\n<function=needle>\n<p=pin>\nthread\n</p>\n<p=tack>\nyarn\n</p>\n</function>\n</c>"


@pytest.mark.parametrize(
    ("sample", "reply", "broken"),
    [
        (
            f'{{"name": "needle", "parameters": {SAMPLED}}}',
            '{"name": "pay", "parameters": {"id": "7", "sum": 7}}',
            '{"name": "pay", "parameters": {"id"',
        ),
        (
            f'[TOOL_CALLS][{{"name": "needle", "arguments": {SAMPLED}, "id": "123456789"}}]',
            '[TOOL_CALLS] [{"arguments": {"id": "7", "sum": 7}, "name": "pay"}]',
            '[TOOL_CALLS][{"name": "pay"}]',
        ),
        (
            f"[TOOL_CALLS]needle[ARGS]{SAMPLED}",
            '[TOOL_CALLS]pay[ARGS]{"id": "7", "sum": 7}',
            "[TOOL_CALLS]pay[ARGS]{7",
        ),
        (TAGS, "<c><function=pay><p=id>7</p>\n<p=sum>\n7\n</p></function></c>", "<c>pay</c>"),
    ],
)
def test_calls_are_read_in_the_form_that_a_template_writes(sample, reply, broken):
    schema = {"properties": {"id": {"type": "string"}}}
    tools = [{"function": {"name": "pay", "parameters": schema}}]
    syntax = CallSyntax(sample)
    assert syntax.read(reply, tools) == ("", [Call("pay", {"id": "7", "sum": 7})], False)
    assert syntax.read(broken, tools) == (broken, [], True)
    assert syntax.read('It is {"a": 1}.', tools) == ('It is {"a": 1}.', [], False)


def test_a_form_that_cannot_be_followed_is_refused():
    with pytest.raises(ValueError, match="needle"):
        CallSyntax("<calls>needle(pin='thread', tack='yarn')</calls>")
