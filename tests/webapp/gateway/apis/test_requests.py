import pytest

from learning.errors import RecordError
from learning.formats import anthropic, openai_responses
from learning.formats.request_settings import read_settings
from learning.types import RequestSettings
from webapp.gateway.apis import anthropic_request, responses_request

SCHEMA = {"type": "object", "properties": {"b": {"type": "string"}, "a": {"type": "integer"}}}
PICTURE = "data:image/png;base64,AAAA"
RESPONSES = {
    "model": "shop",
    "instructions": "Be brief.",
    "input": [
        {
            "role": "user",
            "content": [
                {"type": "input_text", "text": "Pay é."},
                {"type": "input_image", "image_url": PICTURE, "detail": "auto"},
            ],
        },
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "It is due."}]},
        {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": "Ok"}],
        },
        {"type": "function_call", "call_id": "c1", "name": "pay", "arguments": '{"b": "é"}'},
        {"type": "function_call_output", "call_id": "c1", "output": "Paid."},
        {"role": "user", "content": "Thanks."},
    ],
    "tools": [{"type": "function", "name": "pay", "description": "Pays.", "parameters": SCHEMA}],
    "tool_choice": {"type": "function", "name": "pay"},
    "parallel_tool_calls": False,
    "text": {"format": {"type": "json_schema", "name": "response", "schema": SCHEMA}},
    "reasoning": {"effort": "low"},
    "chat_template_kwargs": {"enable_thinking": True},
    "max_output_tokens": 9,
    "stop": ["END"],
    "temperature": 0,
    "user": "ada",
}
ANTHROPIC = {
    "model": "shop",
    "system": [{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}],
    "messages": [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "Pay é."},
                {
                    "type": "image",
                    "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"},
                },
            ],
        },
        {
            "role": "assistant",
            "content": [
                {"type": "thinking", "thinking": "It is due."},
                {"type": "text", "text": "Ok"},
                {"type": "tool_use", "id": "c1", "name": "pay", "input": {"b": "é"}},
            ],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "c1", "content": "Paid."},
                {"type": "text", "text": "Thanks."},
            ],
        },
    ],
    "tools": [{"name": "pay", "description": "Pays.", "input_schema": SCHEMA}],
    "tool_choice": {"type": "tool", "name": "pay", "disable_parallel_tool_use": True},
    "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}, "effort": "low"},
    "thinking": {"type": "adaptive"},
    "max_tokens": 9,
    "stop_sequences": ["END"],
    "temperature": 0,
    "metadata": {"user_id": "ada"},
}
CALL = {"id": "c1", "type": "function", "function": {"name": "pay", "arguments": '{"b": "é"}'}}
CHAT = {
    "model": "shop",
    "messages": [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "Pay é."},
                {"type": "image_url", "image_url": {"url": PICTURE}},
            ],
        },
        {
            "role": "assistant",
            "content": "Ok",
            "reasoning_content": "It is due.",
            "tool_calls": [CALL],
        },
        {"role": "tool", "tool_call_id": "c1", "content": "Paid."},
        {"role": "user", "content": "Thanks."},
    ],
    "tools": [
        {
            "type": "function",
            "function": {"name": "pay", "description": "Pays.", "parameters": SCHEMA},
        }
    ],
    "tool_choice": {"type": "function", "function": {"name": "pay"}},
    "parallel_tool_calls": False,
    "response_format": {
        "type": "json_schema",
        "json_schema": {"name": "response", "schema": SCHEMA},
    },
    "reasoning_effort": "low",
    "chat_template_kwargs": {"enable_thinking": True},
    "max_tokens": 9,
    "stop": ["END"],
    "temperature": 0,
    "user": "ada",
}
APIS = {
    "responses": (responses_request.translate, RESPONSES),
    "anthropic": (anthropic_request.translate, ANTHROPIC),
}


def translated(api, **changes):
    translate, body = APIS[api]
    return translate(body | changes)


def said(*parts):
    return [{"role": "user", "content": list(parts)}]


@pytest.mark.parametrize("api", APIS)
def test_both_apis_give_the_same_chat_request(api):
    translation = translated(api)
    assert translation.chat == CHAT
    assert translation.ignored == set()


@pytest.mark.parametrize(
    ("api", "reader", "response"),
    [
        ("responses", openai_responses, {"output": [{"role": "assistant", "content": "Bye."}]}),
        ("anthropic", anthropic, {"content": [{"type": "text", "text": "Bye."}]}),
    ],
)
def test_a_request_is_served_as_an_import_of_its_log_is_trained(api, reader, response):
    imported = reader.read(APIS[api][1], response)
    served = translated(api).chat
    assert (served["messages"], served["tools"]) == (imported.messages[:-1], imported.tools)
    assert RequestSettings.of(served) == read_settings(imported.requests, set())


@pytest.mark.parametrize(
    ("api", "changes", "cause"),
    [
        ("responses", {"background": True}, "background: Tracewheel cannot serve this field"),
        ("responses", {"conversation": "conv_1"}, "conversation: .* previous_response_id"),
        ("responses", {"prompt": {"id": "p"}}, "prompt: Tracewheel cannot serve"),
        ("responses", {"top_logprobs": 2}, "top_logprobs: Tracewheel cannot serve"),
        ("responses", {"reasoning": {"mode": "pro"}}, "reasoning.mode: Tracewheel cannot serve"),
        ("responses", {"tools": [{"type": "web_search"}]}, "tools.0: .* this web_search"),
        ("responses", {"tools": [{"type": "custom", "name": "sh"}]}, "tools.0: .* this custom"),
        ("responses", {"tools": []}, "tool_choice: .* has no tools"),
        ("responses", {"tool_choice": {"type": "allowed_tools"}}, "tool_choice: this is not"),
        ("responses", {"max_output_tokens": -1}, "max_output_tokens: this is not"),
        ("responses", {"text": {"format": {"type": "json_schema"}}}, "response_format: this is"),
        ("responses", {"input": []}, "input: this cannot be empty"),
        ("responses", {"input": 7}, "input: this must be text or a list"),
        ("responses", {"input": [7]}, "input.0: Tracewheel cannot serve this."),
        ("responses", {"input": [{"type": "item_reference"}]}, "input.0: .* store: false"),
        ("responses", {"input": [{"type": "function_call"}]}, "input.0: .* with its call_id"),
        ("responses", {"input": said({"type": "input_file"})}, "input.0.content.0: .* input_file"),
        ("responses", {"input": said({"type": "input_image", "file_id": "f"})}, "an image_url"),
        ("anthropic", {"max_tokens": None}, "max_tokens: this is required"),
        ("anthropic", {"messages": []}, "messages: this cannot be empty"),
        ("anthropic", {"messages": [{"role": "tool", "content": ""}]}, "messages.0.role"),
        ("anthropic", {"messages": [{"role": "user"}]}, "messages.0.content: this must be text"),
        ("anthropic", {"messages": ANTHROPIC["messages"][:2]}, "prefilled reply"),
        ("anthropic", {"messages": said({"type": "document"})}, "content.0: .* this document"),
        ("anthropic", {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "this bash_2025"),
        ("anthropic", {"mcp_servers": []}, "mcp_servers: Tracewheel cannot serve"),
        ("anthropic", {"thinking": {"type": "deep"}}, "thinking.type: this must be"),
        ("anthropic", {"stop_sequences": [""]}, "stop_sequences: this is not"),
    ],
)
def test_what_cannot_be_served_is_refused_by_name(api, changes, cause):
    with pytest.raises(RecordError, match=cause):
        translated(api, **changes)


def paths_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield from paths_in(value[step], (*path, step))


def with_value(value, path, new):
    if not path:
        return new
    copy = value.copy()
    copy[path[0]] = with_value(value[path[0]], path[1:], new)
    return copy


@pytest.mark.parametrize("api", APIS)
def test_a_wrong_value_anywhere_is_translated_or_refused_and_never_crashes(api):
    translate, body = APIS[api]
    outcomes = set()
    for path in paths_in(body):
        for wrong in (None, 7, True, "", "x", [], [[]], {}, {"type": {}}):
            try:
                outcomes.add(type(translate(with_value(body, path, wrong)).chat))
            except RecordError:
                outcomes.add(RecordError)
    assert outcomes == {dict, RecordError}


def test_fields_that_have_no_effect_are_named():
    hints = {"store": False, "background": False, "text": {"verbosity": "low"}}
    assert translated("responses", **hints).ignored == {"store", "text.verbosity"}
    budget = {"type": "enabled", "budget_tokens": 1024}
    assert translated("anthropic", thinking=budget).ignored == {"thinking.budget_tokens"}
    assert translated("anthropic", thinking=None).ignored == {"output_config.effort"}


def test_thinking_is_kept_beside_other_arguments_for_the_template():
    chat = translated("anthropic", chat_template_kwargs={"style": "terse"}).chat
    assert chat["chat_template_kwargs"] == {"enable_thinking": True, "style": "terse"}


def test_a_choice_among_no_tools_is_left_out():
    chat = translated("responses", tools=[], tool_choice="auto").chat
    assert chat.keys().isdisjoint({"tools", "tool_choice", "parallel_tool_calls"})


def test_two_replies_in_a_row_stay_two_turns():
    replies = [{"role": "assistant", "content": text} for text in ("One.", "Two.")]
    assert translated("responses", input=replies).chat["messages"][1:] == replies


def test_a_reply_that_comes_back_as_one_message_to_a_block_is_one_turn_again():
    question, reply, results = ANTHROPIC["messages"]
    pieces = [{"role": "assistant", "content": [block]} for block in reply["content"]]
    assert translated("anthropic", messages=[question, *pieces, results]).chat == CHAT


def test_an_apps_own_words_after_a_reply_stay_a_turn_of_their_own():
    messages = [
        {"role": "user", "content": "Hi."},
        {"role": "assistant", "content": "Hello."},
        {"role": "assistant", "content": "Are you still there?"},
        {"role": "user", "content": "Yes."},
    ]
    assert translated("anthropic", system="", messages=messages).chat["messages"] == messages


def test_both_ids_of_an_end_user_are_kept_for_erasure():
    chat = responses_request.translate(RESPONSES | {"safety_identifier": "a1"}).chat
    assert (chat["user"], chat["safety_identifier"]) == ("ada", "a1")
