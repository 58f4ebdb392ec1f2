"""The payload of LiteLLM's logging callbacks."""

import re

from learning.errors import RecordError
from learning.formats.errors import failed_call
from learning.formats.free_form import read_free_form
from learning.formats.native import MAX_NAME_LENGTH, TraceRecord
from learning.formats.parts import Json
from learning.formats.times import latency_ms, read_time
from learning.types import digest

NAME = "a LiteLLM log"

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NOT_A_CONVERSATION = re.compile("embedding|rerank|moderation|image|transcription|speech|mcp")


def recognises(raw: Json) -> bool:
    """Tell whether a record is one of LiteLLM's logs."""
    return "call_type" in raw and "startTime" in raw


def read(raw: Json) -> list[TraceRecord]:
    """Read the log as one call, or as none if it is not about a conversation."""
    if _NOT_A_CONVERSATION.search(raw["call_type"] or ""):
        return []
    if raw.get("status") == "failure":
        raise failed_call(raw.get("error_str"))
    if "redacted-by-litellm" in str(raw["messages"])[:100]:
        raise RecordError("LiteLLM hid the messages: unset its turn_off_message_logging.")

    parameters = raw.get("model_parameters") or {}
    request = parameters | {"messages": raw["messages"]}
    call = read_free_form(request, raw["response"])
    call.requests = [parameters]
    if raw.get("response_cost"):
        call.usage["cost"] = raw["response_cost"]

    thread = raw.get("trace_id") or ""
    call_fields = {
        "key": raw.get("litellm_call_id") or digest(raw),
        "id": call.id or raw.get("id"),
        "model": call.model or raw.get("model"),
        "thread": thread,
        "timestamp": read_time(raw["startTime"]),
        "latency_ms": latency_ms(raw["startTime"], raw.get("endTime")),
    }

    metadata = raw.get("metadata") or {}
    trace_fields = {
        "session_id": raw.get("session_id") or _session_of_thread(thread),
        "user_id": raw.get("end_user"),
        "tags": [tag[:MAX_NAME_LENGTH] for tag in raw.get("request_tags") or []],
        "metadata": metadata.get("requester_metadata"),
    }
    return [call.to_record(call_fields, trace_fields)]


def _session_of_thread(thread: str) -> str:
    """Take a trace id that the caller chose as a session. LiteLLM's own are UUIDs, one a call."""
    return "" if _UUID.fullmatch(thread) else thread
