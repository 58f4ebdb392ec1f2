import json

import pytest

from learning.formats import otlp
from learning.formats.detect import read_json
from learning.formats.entries import TraceEntry
from learning.formats.reader import ReadOptions, read_bytes
from learning.formats.request_settings import read_settings
from tests.spans import chat, chat_span, request_of, span
from tests.support import shared

SCHEMA = {"type": "object", "properties": {"zebra": {"type": "string"}, "ox": {"type": "integer"}}}
FORMAT = {"type": "json_schema", "json_schema": {"name": "pet", "schema": SCHEMA, "strict": True}}
UNNAMED_FORMAT = {"type": "json_schema", "json_schema": {"name": "response", "schema": SCHEMA}}
FIND = {"type": "function", "function": {"name": "find"}}
THINKING = {"enable_thinking": True}
EVERY_SETTING = {
    "temperature": 0.0,
    "top_p": 0.9,
    "top_k": 20,
    "min_p": 0.1,
    "presence_penalty": 0.5,
    "frequency_penalty": -0.5,
    "repetition_penalty": 1.1,
    "max_tokens": 50,
    "stop": ["\n\n"],
    "response_format": FORMAT,
    "tool_choice": FIND,
    "parallel_tool_calls": False,
    "reasoning_effort": "low",
    "chat_template_kwargs": {"enable_thinking": False},
}
ASKED = chat("Which pet?")
CHAT_REPLY = {"choices": [{"message": {"content": "An ox."}}]}
RESPONSES_REPLY = {"output": [{"role": "assistant", "content": "An ox."}]}
ANTHROPIC_REPLY = {"type": "message", "content": [{"type": "text", "text": "An ox."}]}


def record_of(raw):
    [entry] = read_json(raw)
    assert isinstance(entry, TraceEntry), entry.error
    return entry.record


def settings_of(record):
    """Return those of the record's call, or else of the whole record."""
    of_calls = [call.request_settings for call in record.calls]
    [settings] = of_calls or list(record.request_settings_history.values()) or [None]
    return settings and settings.as_request()


def records_in(data):
    return [
        entry.record for entry in read_bytes(data, ReadOptions()) if isinstance(entry, TraceEntry)
    ]


@pytest.mark.parametrize(
    "raw",
    [
        {"request": {"messages": ASKED} | EVERY_SETTING, "response": CHAT_REPLY},
        {"request": {"messages": ASKED}, "response": CHAT_REPLY} | EVERY_SETTING,
        {"messages": ASKED, "response": "An ox."} | EVERY_SETTING,
        {"messages": chat("Which pet?", "An ox.")} | EVERY_SETTING,
        {"messages": chat("Which pet?", "An ox."), "id": "named"} | EVERY_SETTING,
        {"conversations": [{"from": "gpt", "value": "An ox."}]} | EVERY_SETTING,
    ],
)
def test_chat_settings_are_kept_as_they_were_sent(raw):
    record = record_of(raw)
    assert json.dumps(settings_of(record)) == json.dumps(EVERY_SETTING)
    assert record.warnings == []


def test_the_newer_name_of_the_limit_wins_and_one_stop_becomes_a_list():
    request = {"messages": ASKED, "max_tokens": 9, "max_completion_tokens": 5, "stop": "[]"}
    record = record_of({"request": request, "response": CHAT_REPLY})
    assert settings_of(record) == {"max_tokens": 5, "stop": ["[]"]}


def test_responses_settings_take_the_chat_names():
    request = {
        "input": "Which pet?",
        "max_output_tokens": 50,
        "reasoning": {"effort": "high", "summary": "auto"},
        "text": {"format": {"type": "json_schema"} | FORMAT["json_schema"]},
        "tool_choice": {"type": "function", "name": "find"},
    }
    assert settings_of(record_of({"request": request, "response": RESPONSES_REPLY})) == {
        "max_tokens": 50,
        "response_format": FORMAT,
        "tool_choice": FIND,
        "reasoning_effort": "high",
    }


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        ({"stop_sequences": ["END"], "top_k": 5}, {"stop": ["END"], "top_k": 5}),
        ({"thinking": {"type": "enabled", "budget_tokens": 9}}, {"chat_template_kwargs": THINKING}),
        ({"thinking": {"type": "disabled"}}, {"chat_template_kwargs": {"enable_thinking": False}}),
        (
            {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}},
            {"chat_template_kwargs": THINKING, "reasoning_effort": "low"},
        ),
        ({"output_config": {"effort": "low"}}, None),
        ({"tool_choice": {"type": "tool", "name": "find"}}, {"tool_choice": FIND}),
        (
            {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
            {"tool_choice": "required", "parallel_tool_calls": False},
        ),
        (
            {"output_format": {"type": "json_schema", "schema": SCHEMA}},
            {"response_format": UNNAMED_FORMAT},
        ),
    ],
)
def test_anthropic_settings_take_the_chat_names(sent, expected):
    raw = {"request": {"messages": ASKED} | sent, "response": ANTHROPIC_REPLY}
    assert settings_of(record_of(raw)) == expected


def test_recorded_anthropic_requests_keep_their_settings():
    records = records_in(shared("data/files/anthropic-messages/calls.jsonl").read_bytes())
    settings = [record.calls[0].request_settings for record in records]
    assert {(each.temperature, each.max_tokens) for each in settings} == {(1, 8192), (1, 64000)}
    assert [n for n, each in enumerate(settings) if each.thinking] == [4, 5, 6, 9, 17, 19]
    assert [each.stop for each in settings if each.stop] == [["```"]]
    schemas = [each.json_schema for each in settings if each.json_schema]
    assert [list(schema["properties"]) for schema in schemas] == [["name", "age", "bio"]] * 3


def test_litellm_gives_its_model_parameters_and_their_extra_body():
    log = json.loads(shared("data/wire/litellm.json").read_text())[0]
    assert settings_of(record_of(log)) == {"temperature": 0.2}
    log["model_parameters"]["extra_body"] = {"chat_template_kwargs": THINKING, "top_k": 4}
    expected = {"temperature": 0.2, "top_k": 4, "chat_template_kwargs": THINKING}
    assert settings_of(record_of(log)) == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"modelParameters": {"temperature": "0.5", "maxTokens": "20", "topP": None}},
            {"temperature": 0.5, "max_tokens": 20},
        ),
        (
            {"modelParameters": json.dumps({"toolChoice": '{"type":"tool","toolName":"find"}'})},
            {"tool_choice": FIND},
        ),
        (
            {
                "modelParameters": {"max_tokens": "Infinity"},
                "metadata": {"response_format": FORMAT},
            },
            {"response_format": FORMAT},
        ),
    ],
)
def test_langfuse_gives_its_model_parameters(fields, expected):
    generation = {"id": "g", "traceId": "t", "type": "GENERATION", "startTime": "2026-01-01T00:00Z"}
    record = record_of(generation | {"input": ASKED, "output": "An ox."} | fields)
    assert (settings_of(record), record.warnings) == (expected, [])


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("langfuse-agentprism/langfuse-1.json", [{"tool_choice": "auto"}]),
        ("otlp-openinference/rag_earnings_agent.json", [{"temperature": 0.1}]),
        ("openai-ft-cookbook/drone_training.jsonl", [{"parallel_tool_calls": False}]),
    ],
)
def test_other_tools_files_keep_their_settings(file, expected):
    records = records_in(shared(f"data/files/{file}").read_bytes())
    found = {json.dumps(settings) for record in records if (settings := settings_of(record))}
    assert [json.loads(settings) for settings in found] == expected


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        (
            {"gen_ai.request.max_tokens": 7, "gen_ai.request.stop_sequences": '["END"]'},
            {"max_tokens": 7, "stop": ["END"]},
        ),
        ({"gen_ai.output.type": "text"}, None),
        ({"gen_ai.output.type": "json"}, {"response_format": {"type": "json_object"}}),
        (
            {"gen_ai.request.structured_output_schema": json.dumps(SCHEMA), "llm.top_k": 3},
            {"response_format": UNNAMED_FORMAT, "top_k": 3},
        ),
        (
            {"llm.invocation_parameters": json.dumps(EVERY_SETTING), "gen_ai.output.type": "json"},
            EVERY_SETTING,
        ),
        (
            {
                "model_request_parameters": json.dumps(
                    {"output_mode": "native", "output_object": {"json_schema": SCHEMA}}
                )
            },
            {"response_format": UNNAMED_FORMAT},
        ),
        ({"llm.invocation_parameters": '{"temperature": 0.'}, None),
    ],
)
def test_each_convention_of_spans_gives_its_settings(attributes, expected):
    sent = chat_span(1, 1, chat("Which pet?", "An ox."), more=attributes)
    [entry] = otlp.read_protobuf(request_of([sent]), "traces")
    assert settings_of(entry.record) == expected


def test_a_spans_exact_request_comes_before_its_attributes():
    attributes = {
        "openinference.span.kind": "LLM",
        "input.value": json.dumps({"messages": ASKED, "max_tokens": 5}),
        "output.value": json.dumps(CHAT_REPLY),
        "llm.invocation_parameters": json.dumps({"max_tokens": 9, "top_p": 0.5}),
    }
    [entry] = otlp.read_protobuf(request_of([span(1, 1, attributes)]), "traces")
    assert settings_of(entry.record) == {"top_p": 0.5, "max_tokens": 5}


def test_a_sheet_gives_settings_only_where_its_columns_are_surely_that():
    sheet = (
        "Input;Output;Temperature;Max Tokens;Stop;Response Format\n"
        'Which pet?;An ox.;0,25;1.000;"[""END""]";json_object\n'
        "Is it warm?;Yes.;21,5;;Main Street;\n"
    )
    model, weather = records_in(sheet.encode())
    assert settings_of(model) == {
        "temperature": 0.25,
        "max_tokens": 1000,
        "stop": ["END"],
        "response_format": {"type": "json_object"},
    }
    assert (settings_of(weather), weather.warnings) == (None, [])
    assert weather.metadata == {"Temperature": "21,5", "Stop": "Main Street"}


def test_a_rows_input_gives_settings_only_if_it_is_a_request():
    rows = [
        {"input": {"messages": ASKED, "max_tokens": 5}, "output": "An ox."},
        {"input": {"city": "Leeds", "temperature": 1}, "output": "Cold."},
    ]
    assert [*map(settings_of, records_in(json.dumps(rows).encode()))] == [{"max_tokens": 5}, None]


def nested(depth):
    return {"inner": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("top_p", 0),
        ("top_p", "high"),
        ("max_tokens", 10**30),
        ("max_tokens", [1]),
        ("stop", [1]),
        ("stop", [""]),
        ("response_format", {"type": ["json_object"]}),
        ("response_format", {"type": "json_schema", "json_schema": "pet"}),
        ("tool_choice", {"type": "web_search_preview"}),
        ("chat_template_kwargs", nested(100)),
    ],
)
def test_an_invalid_value_is_left_out_with_a_warning(name, value):
    request = {"messages": ASKED, "temperature": 1, name: value}
    record = record_of({"request": request, "response": CHAT_REPLY})
    assert settings_of(record) == {"temperature": 1}
    assert record.warnings == [f"The request's {name} is not valid, and was left out."]


def test_settings_are_made_safe_for_any_database():
    request = {"stop": ["a\x00"], "chat_template_kwargs": {"ratio": float("nan")}}
    assert read_settings([request], set()).as_request() == {
        "stop": ["a\ufffd"],
        "chat_template_kwargs": {"ratio": None},
    }
