"""The payload of LiteLLM's logging callbacks."""

import re

from learning.errors import RecordError
from learning.formats.loose import read_loosely
from learning.formats.native import TraceRecord
from learning.formats.parts import Json
from learning.types import digest

NAME = "a LiteLLM log"
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_NOT_A_CONVERSATION = re.compile("embedding|rerank|moderation|image|transcription|speech|mcp")


def recognises(raw: Json) -> bool:
    return "call_type" in raw and "startTime" in raw


def read(raw: Json) -> list[TraceRecord]:
    if _NOT_A_CONVERSATION.search(raw["call_type"] or ""):
        return []
    if raw.get("status") == "failure":
        cause = str(raw.get("error_str"))[:300]
        raise RecordError(f"The call failed, so there is no reply: {cause}")
    if "redacted-by-litellm" in str(raw["messages"])[:100]:
        raise RecordError("LiteLLM hid the messages: unset its turn_off_message_logging.")
    asked = {"messages": raw["messages"], "input": raw["messages"]}
    call = read_loosely((raw.get("model_parameters") or {}) | asked, raw["response"])
    call.requests = [raw.get("model_parameters")]
    thread = raw.get("trace_id") or ""
    facts = {
        "key": raw.get("litellm_call_id") or digest(raw),
        "id": call.id or raw.get("id"),
        "model": call.model or raw.get("model"),
        "thread": thread,
        "timestamp": raw["startTime"],
        "latency_ms": max(0, round(1000 * (raw["endTime"] - raw["startTime"]))),
    }
    trace = {
        # Unless the caller names one, LiteLLM makes up a UUID for each call.
        "session_id": raw.get("session_id") or ("" if _UUID.fullmatch(thread) else thread),
        "user_id": raw.get("end_user"),
        "tags": [tag[:200] for tag in raw.get("request_tags") or []],
        "metadata": (raw.get("metadata") or {}).get("requester_metadata"),
    }
    if raw.get("response_cost"):
        call.usage["cost"] = raw["response_cost"]
    return [call.record(facts, trace)]
