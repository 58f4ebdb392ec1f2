import pytest

from learning.models.call_syntax import learn_call_syntax
from learning.types import Reply
from learning.types.tool_calls import ToolCall

ARGUMENTS = '{"pin": "thread", "tack": "yarn"}'
TAGS = "<c>\n<function=needle>\n<p=pin>\nthread\n</p>\n<p=tack>\nyarn\n</p>\n</function>\n</c>"


def tools_with(**properties):
    return [{"function": {"name": "pay", "parameters": {"properties": properties}}}]


@pytest.mark.parametrize(
    ("sample", "reply", "broken"),
    [
        (
            f'{{"name": "needle", "parameters": {ARGUMENTS}}}',
            '{"name": "pay", "parameters": {"id": "7", "sum": 7}}',
            '{"name": "pay", "parameters": {"id"',
        ),
        (
            f'[TOOL_CALLS][{{"name": "needle", "arguments": {ARGUMENTS}, "id": "123456789"}}]',
            '[TOOL_CALLS] [{"arguments": {"id": "7", "sum": 7}, "name": "pay"}]',
            '[TOOL_CALLS][{"name": "pay"}]',
        ),
        (
            f"[TOOL_CALLS]needle[ARGS]{ARGUMENTS}",
            '[TOOL_CALLS]pay[ARGS]{"id": "7", "sum": 7}',
            "[TOOL_CALLS]pay[ARGS]{7",
        ),
        (TAGS, "<c><function=pay><p=id>7</p>\n<p=sum>\n7\n</p></function></c>", "<c>pay</c>"),
    ],
)
def test_calls_are_read_in_the_form_that_a_template_writes(sample, reply, broken):
    tools = tools_with(id={"type": "string"})
    syntax = learn_call_syntax(sample)
    assert syntax.read(reply, tools) == Reply(calls=(ToolCall("pay", {"id": "7", "sum": 7}),))
    assert syntax.read(broken, tools) == Reply(broken, malformed=True)
    assert syntax.read('It is {"a": 1}.', tools) == Reply('It is {"a": 1}.')


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "  7 ", "  7 "),
        ({"type": "string"}, "true", "true"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"type": ["string", "null"]}, "null", None),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "7", "7"),
        ({"type": "boolean"}, "True", True),
        ({"type": "integer"}, "seven", "seven"),
    ],
)
def test_a_tagged_argument_takes_the_type_that_its_schema_gives(schema, text, value):
    reply = f"<c>\n<function=pay>\n<p=id>\n{text}\n</p>\n</function>\n</c>"
    [call] = learn_call_syntax(TAGS).read(reply, tools_with(id=schema)).calls
    assert call.arguments == {"id": value}


def test_a_form_that_cannot_be_followed_is_not_learned():
    assert learn_call_syntax("<calls>needle(pin='thread', tack='yarn')</calls>") is None
