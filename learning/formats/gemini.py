"""Gemini's `generateContent`: a request with its reply, whole or streamed."""

from typing import Any

from learning.formats.api_call import ApiCall
from learning.formats.errors import failed_call
from learning.formats.messages.content import messages_from
from learning.formats.messages.requests import read_request
from learning.formats.parts import Json, first_present, usage_of, without_nulls

NAME = "a Gemini call"

# Vertex AI's Python SDK gives the reasons as numbers.
_USUAL_ENDS = (None, "STOP", "MAX_TOKENS", 1, 2)


def recognises(response: Json) -> bool:
    """Tell whether a response, or the first chunk of a stream, is from this API."""
    return "candidates" in response or "promptFeedback" in response


def read(request: Json, response: Json) -> ApiCall:
    """Read a request and its whole response. Google's Python SDK writes its names in snake case."""
    if not response.get("candidates"):
        raise failed_call(first_present(response, "promptFeedback", "prompt_feedback"))
    candidate, *other_candidates = response["candidates"]
    finish_reason = _finish_reason_of(candidate)
    parts = _parts_of(candidate)
    if not parts:
        raise failed_call(f"its finish reason is {finish_reason}.")

    sent = read_request(request)
    call = ApiCall(
        messages=sent.messages,
        tools=sent.tools,
        id=first_present(response, "responseId", "response_id"),
        model=first_present(response, "modelVersion", "model_version") or request.get("model"),
        usage=usage_of(first_present(response, "usageMetadata", "usage_metadata")),
        incomplete=bool(response.get("cut_off")),
        requests=[request],
    )
    call.add_replies(messages_from("assistant", parts))
    if other_candidates:
        call.warnings.append(f"Only the first of {len(other_candidates) + 1} choices is shown.")
    if finish_reason not in _USUAL_ENDS:
        call.mark_incomplete("Gemini stopped the reply before its end.")
    return call


def assemble(chunks: list[Json]) -> Json:
    """Build the response that a stream's chunks add up to. `cut_off` says if it ended early."""
    response: Json = {}
    parts: list[Json] = []
    finish_reason = None
    for chunk in chunks:
        if chunk.get("error") and parts:
            finish_reason = None
            break
        response |= without_nulls(chunk)
        for candidate in chunk.get("candidates") or []:
            if candidate.get("index"):
                continue
            finish_reason = _finish_reason_of(candidate) or finish_reason
            for part in _parts_of(candidate):
                _add_part(parts, without_nulls(part))

    response["candidates"] = [{"content": {"parts": parts}, "finishReason": finish_reason}]
    response["cut_off"] = finish_reason is None
    return response


def _add_part(parts: list[Json], part: Json) -> None:
    """Append a part, or join it to the last one if it goes on with the same text."""
    last = parts[-1] if parts else {}
    if "text" in part and "text" in last and part.get("thought") == last.get("thought"):
        parts[-1] = last | part | {"text": last["text"] + part["text"]}
    else:
        parts.append(part)


def _parts_of(candidate: Json) -> list[Json]:
    content = candidate.get("content") or {}
    return list(content.get("parts") or [])


def _finish_reason_of(candidate: Json) -> Any:
    return first_present(candidate, "finishReason", "finish_reason")
