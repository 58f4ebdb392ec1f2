"""Made-up conversations of an agent with tools, sent call by call as OpenInference sends them."""

import json
import random
from typing import Any

from opentelemetry.proto.trace.v1.trace_pb2 import ScopeSpans, TracesData

from benchmarks.traffic import FIRST_SECOND, NANOSECONDS, Traffic

TURNS = 40
_TOOLS = 30
_SYSTEM_PROMPT_CHARACTERS = 5000
_MODEL = "model-0"

Json = dict[str, Any]


def _message_attributes(prefix: str, message: Json) -> dict[str, str]:
    fields = {name: value for name, value in message.items() if isinstance(value, str)}
    for number, call in enumerate(message.get("tool_calls", [])):
        call_prefix = f"tool_calls.{number}.tool_call"
        fields[f"{call_prefix}.id"] = call["id"]
        fields[f"{call_prefix}.function.name"] = call["function"]["name"]
        fields[f"{call_prefix}.function.arguments"] = call["function"]["arguments"]
    return {f"{prefix}.message.{name}": value for name, value in fields.items()}


class AgentTraffic:
    """Makes conversations in which every other assistant turn calls a tool."""

    def __init__(self, seed: int) -> None:
        self.calls = 0
        self.final_bytes = 0
        """The size of the finished conversations, each as compact JSON of messages and tools."""
        self._conversations = 0
        self._random = random.Random(seed)
        self._text = Traffic(seed).text
        self._system_prompt = self._text(_SYSTEM_PROMPT_CHARACTERS)
        self._tools = [self._tool(number) for number in range(_TOOLS)]

    @property
    def last_unique_word(self) -> str:
        """Return the word that only the last reply of the latest conversation has."""
        return f"case{self._conversations}"

    def otlp_requests(self, conversations: int) -> list[bytes]:
        """Return one request for each turn, with that turn's call of each conversation.

        No request holds two calls of one conversation, so each call meets its history on disk.
        """
        requests = [TracesData() for _ in range(TURNS)]
        scopes = [request.resource_spans.add().scope_spans.add() for request in requests]
        for _ in range(conversations):
            messages = self._conversation()
            for turn, scope in enumerate(scopes, start=1):
                # After the system prompt, each turn has an input and a reply.
                self._add_span(scope, messages[: 1 + 2 * turn])
        return [request.SerializeToString() for request in requests]

    def _tool(self, number: int) -> Json:
        properties = {
            name: {"type": "string", "description": self._text(50)} for name in ("id", "reason")
        }
        function = {
            "name": f"tool_{number}",
            "description": self._text(150),
            "parameters": {"type": "object", "properties": properties, "required": ["id"]},
        }
        return {"type": "function", "function": function}

    def _conversation(self) -> list[Json]:
        self._conversations += 1
        messages: list[Json] = [{"role": "system", "content": self._system_prompt}]
        for _ in range(TURNS // 2):
            messages += self._answered_question()
        messages[-1]["content"] += f" {self.last_unique_word}"

        final = {"messages": messages, "tools": self._tools}
        self.final_bytes += len(json.dumps(final, separators=(",", ":")))
        return messages

    def _answered_question(self) -> list[Json]:
        """Return a user's message, a tool call, its result and the reply."""
        call_id = f"call_{self._random.randbytes(12).hex()}"
        arguments = {"id": self._random.randbytes(4).hex(), "reason": self._text(40)}
        function = {
            "name": f"tool_{self._random.randrange(_TOOLS)}",
            "arguments": json.dumps(arguments),
        }
        call = {"id": call_id, "type": "function", "function": function}
        result = {"id": arguments["id"], "details": self._text(600)}
        return [
            {"role": "user", "content": self._text(150)},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": json.dumps(result)},
            {"role": "assistant", "content": self._text(400)},
        ]

    def _add_span(self, scope: ScopeSpans, messages: list[Json]) -> None:
        self.calls += 1
        start = (FIRST_SECOND + self.calls) * NANOSECONDS
        span = scope.spans.add(
            name="ChatCompletion",
            trace_id=self._random.randbytes(16),
            span_id=self._random.randbytes(8),
            start_time_unix_nano=start,
            end_time_unix_nano=start + NANOSECONDS,
        )
        for name, text in self._text_attributes(messages).items():
            span.attributes.add(key=name).value.string_value = text
        span.attributes.add(key="llm.token_count.prompt").value.int_value = 100 * len(messages)
        span.attributes.add(key="llm.token_count.completion").value.int_value = 100

    def _text_attributes(self, messages: list[Json]) -> dict[str, str]:
        """Return a call's attributes, which hold it twice: as JSON, and message by message."""
        *history, reply = messages
        parameters = {"model": _MODEL, "temperature": 0.2}
        request = parameters | {"messages": history, "tools": self._tools}
        response = {
            "id": f"chatcmpl-{self._random.randbytes(12).hex()}",
            "model": _MODEL,
            "choices": [{"index": 0, "finish_reason": "stop", "message": reply}],
        }
        attributes = {
            "openinference.span.kind": "LLM",
            "llm.model_name": _MODEL,
            "llm.invocation_parameters": json.dumps(parameters),
            "user.id": f"user-{self._conversations}",
            "session.id": f"session-{self._conversations}",
            "input.value": json.dumps(request),
            "input.mime_type": "application/json",
            "output.value": json.dumps(response),
            "output.mime_type": "application/json",
        }
        for number, tool in enumerate(self._tools):
            attributes[f"llm.tools.{number}.tool.json_schema"] = json.dumps(tool)
        for number, message in enumerate(history):
            attributes |= _message_attributes(f"llm.input_messages.{number}", message)
        return attributes | _message_attributes("llm.output_messages.0", reply)
