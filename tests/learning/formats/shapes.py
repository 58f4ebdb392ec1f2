"""One tool loop, as each SDK writes it: a question, a call, its result and the answer."""

import json

SYSTEM = "You track parcels."
QUESTION = "Where is P7?"
ARGUMENTS = {"code": "P7"}
RESULT = {"depot": "Leeds"}
ANSWER = "It is in Leeds."
SCHEMA = {"type": "object", "properties": {"code": {"type": "string"}}}
TOOL = {"type": "function", "function": {"name": "find", "parameters": SCHEMA}}

_RESULT_TEXT = json.dumps(RESULT)
_FUNCTION = {"name": "find", "arguments": json.dumps(ARGUMENTS)}
_CHAT = [
    {"role": "system", "content": SYSTEM},
    {"role": "user", "content": QUESTION},
    {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": _FUNCTION}]},
    {"role": "tool", "tool_call_id": "c", "content": _RESULT_TEXT},
]
_CHAT_REPLY = {"role": "assistant", "content": ANSWER}
_LANGCHAIN = [
    ("System", {"content": SYSTEM}),
    ("Human", {"content": QUESTION}),
    ("AI", {"content": "", "tool_calls": [{"name": "find", "args": ARGUMENTS, "id": "c"}]}),
    ("Tool", {"content": _RESULT_TEXT, "tool_call_id": "c"}),
    ("AI", {"content": ANSWER}),
]
_VERCEL_CALL = {"type": "tool-call", "toolCallId": "c", "toolName": "find", "input": ARGUMENTS}
_VERCEL_RESULT = {
    "type": "tool-result",
    "toolCallId": "c",
    "toolName": "find",
    "output": {"type": "json", "value": RESULT},
}


def turn(role, *parts, key="content"):
    return {"role": role, key: list(parts)}


def text(value):
    return {"type": "text", "text": value}


def _gemini(call_name, result_name):
    return [
        turn("user", {"text": QUESTION}, key="parts"),
        turn("model", {call_name: {"name": "find", "args": ARGUMENTS}}, key="parts"),
        turn("user", {result_name: {"name": "find", "response": RESULT}}, key="parts"),
    ]


def _langchain(write):
    *history, reply = [write(kind, fields) for kind, fields in _LANGCHAIN]
    return {"messages": history}, reply, {"generations": [[{"text": ANSWER, "message": reply}]]}


def _constructor(kind, fields):
    path = ["langchain", "schema", "messages", f"{kind}Message"]
    return {"lc": 1, "type": "constructor", "id": path, "kwargs": fields}


_GEMINI_REPLY = turn("model", {"text": ANSWER}, key="parts")
_RESPONSES_REPLY = {"type": "message"} | turn("assistant", {"type": "output_text", "text": ANSWER})
_BEDROCK_REPLY = turn("assistant", {"text": ANSWER})
_BEDROCK_RESULT = {"toolUseId": "c", "content": [{"json": RESULT}]}

# Each is a request, the last message as a history would hold it, and the response.
SHAPES = {
    "chat": (
        {"messages": _CHAT, "tools": [TOOL]},
        _CHAT_REPLY,
        {"choices": [{"message": _CHAT_REPLY}]},
    ),
    "responses": (
        {
            "instructions": SYSTEM,
            "tools": [{"type": "function", "name": "find", "parameters": SCHEMA}],
            "input": [
                turn("user", {"type": "input_text", "text": QUESTION}),
                {"type": "function_call", "id": "fc_1", "call_id": "c"} | _FUNCTION,
                {"type": "function_call_output", "call_id": "c", "output": _RESULT_TEXT},
            ],
        },
        _RESPONSES_REPLY,
        {"object": "response", "output": [_RESPONSES_REPLY]},
    ),
    "anthropic": (
        {
            "system": [text(SYSTEM)],
            "tools": [{"name": "find", "input_schema": SCHEMA}],
            "messages": [
                turn("user", text(QUESTION)),
                turn(
                    "assistant", {"type": "tool_use", "id": "c", "name": "find", "input": ARGUMENTS}
                ),
                turn("user", {"type": "tool_result", "tool_use_id": "c", "content": _RESULT_TEXT}),
            ],
        },
        turn("assistant", text(ANSWER)),
        {"type": "message", "stop_reason": "end_turn"} | turn("assistant", text(ANSWER)),
    ),
    "gemini": (
        {
            "systemInstruction": {"parts": [{"text": SYSTEM}]},
            "tools": [
                {
                    "functionDeclarations": [
                        {"name": "find", "parameters": SCHEMA | {"type": "OBJECT"}}
                    ]
                }
            ],
            "contents": _gemini("functionCall", "functionResponse"),
        },
        _GEMINI_REPLY,
        {"candidates": [{"content": _GEMINI_REPLY, "finishReason": "STOP"}]},
    ),
    "gemini-python": (
        {"system_instruction": SYSTEM, "contents": _gemini("function_call", "function_response")},
        turn("model", {"text": ANSWER, "function_call": None, "thought": None}, key="parts"),
        {"content": _GEMINI_REPLY, "finish_reason": "STOP"},
    ),
    "bedrock": (
        {
            "system": [{"text": SYSTEM}, {"cachePoint": {"type": "default"}}],
            "toolConfig": {
                "tools": [{"toolSpec": {"name": "find", "inputSchema": {"json": SCHEMA}}}]
            },
            "messages": [
                turn("user", {"text": QUESTION}),
                turn(
                    "assistant", {"toolUse": {"toolUseId": "c", "name": "find", "input": ARGUMENTS}}
                ),
                turn("user", {"toolResult": _BEDROCK_RESULT}),
            ],
        },
        _BEDROCK_REPLY,
        {"output": {"message": _BEDROCK_REPLY}, "stopReason": "end_turn"},
    ),
    "langchain": _langchain(lambda kind, fields: {"type": kind.lower()} | fields),
    "langchain-stored": _langchain(lambda kind, fields: {"type": kind.lower(), "data": fields}),
    "langchain-serialised": _langchain(_constructor),
    "vercel": (
        {
            "system": SYSTEM,
            "tools": {"find": {"inputSchema": {"jsonSchema": SCHEMA}}},
            "messages": [
                turn("user", text(QUESTION)),
                turn("assistant", _VERCEL_CALL),
                turn("tool", _VERCEL_RESULT),
            ],
        },
        turn("assistant", text(ANSWER)),
        {"text": ANSWER, "finishReason": "stop"},
    ),
}

LOOP = [
    ("system", SYSTEM, []),
    ("user", QUESTION, []),
    ("assistant", "", [("find", ARGUMENTS)]),
    ("tool", _RESULT_TEXT, []),
    ("assistant", ANSWER, []),
]
"""What `outline` gives for each of the shapes."""


def outline(messages):
    """Return each message's role, text and calls, and check that results name their calls."""
    lines = []
    call_ids = []
    for message in messages:
        calls = message.get("tool_calls") or []
        call_ids += [call["id"] for call in calls]
        if message["role"] == "tool":
            assert message["tool_call_id"] in filter(None, call_ids)
        content = message.get("content") or ""
        if isinstance(content, list):
            content = "".join(part.get("text", f"<{part['type']}>") for part in content)
        functions = [call["function"] for call in calls]
        named = [(function["name"], json.loads(function["arguments"])) for function in functions]
        lines.append((message["role"], content, named))
    return lines
