"""Amazon Bedrock's Converse API: a request with its reply, whole or streamed."""

from learning.formats.api_call import ApiCall
from learning.formats.messages.content import messages_from
from learning.formats.messages.requests import read_request
from learning.formats.parts import Json, usage_of
from learning.formats.streams.extra_fields import add_fields

NAME = "a Bedrock Converse call"

_EARLY_ENDS = ("guardrail_intervened", "content_filtered", "malformed_model_output")


def recognises(response: Json) -> bool:
    """Tell whether a response, or the first event of a stream, is from this API."""
    output = response.get("output")
    return "messageStart" in response or (isinstance(output, dict) and "message" in output)


def read(request: Json, response: Json) -> ApiCall:
    """Read a request and its whole response."""
    sent = read_request(request)
    call = ApiCall(
        messages=sent.messages,
        tools=sent.tools,
        model=request.get("modelId"),
        usage=usage_of(response.get("usage")),
        metadata=request.get("requestMetadata") or {},
        incomplete=bool(response.get("cut_off")),
        requests=[request],
    )
    call.add_replies(messages_from("assistant", response["output"]["message"]["content"]))
    if response.get("stopReason") in _EARLY_ENDS:
        call.mark_incomplete("Bedrock stopped or replaced the model's reply.")
    return call


def assemble(events: list[Json]) -> Json:
    """Build the response that a stream's events add up to. `cut_off` says if it ended early."""
    response: Json = {"cut_off": True}
    blocks: dict[int, Json] = {}
    for event in events:
        match event:
            case {"contentBlockStart": {"start": dict(start)} as fields}:
                blocks[fields.get("contentBlockIndex", 0)] = dict(start)
            case {"contentBlockDelta": {"delta": dict(delta)} as fields}:
                _extend_block(blocks.setdefault(fields.get("contentBlockIndex", 0), {}), delta)
            case {"messageStop": dict(stop)}:
                response |= stop | {"cut_off": False}
            case {"metadata": dict(metadata)}:
                response |= metadata
    response["output"] = {"message": {"content": list(blocks.values())}}
    return response


def _extend_block(block: Json, delta: Json) -> None:
    """Append a delta's text, reasoning or piece of a tool call's arguments to its block."""
    match delta:
        case {"text": text}:
            block["text"] = block.get("text", "") + text
        case {"reasoningContent": {"redactedContent": _}}:
            block |= delta
        case {"reasoningContent": dict(piece)}:
            add_fields(block, {"reasoningContent": {"reasoningText": piece}})
        case {"toolUse": {"input": arguments}}:
            call = block["toolUse"]
            block["toolUse"] = call | {"input": call.get("input", "") + arguments}
