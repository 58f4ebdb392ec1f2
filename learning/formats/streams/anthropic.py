"""Assembles a stream of Anthropic Messages."""

from learning.formats.parts import Json, usage_of, without_nulls
from learning.types.json_values import parse_if_json

_STREAMED_FIELDS = {"text", "thinking", "signature", "partial_json"}


def assemble(events: list[Json]) -> Json:
    """Build the response that a stream's events add up to.

    `cut_off` in it says whether the stream failed or ended early. It has an `error` only if the
    stream failed before any of the reply came.
    """
    response: Json = {}
    blocks: list[Json] = []
    # A new block may reuse an index, and then takes the deltas that follow.
    open_blocks: dict[int | None, Json] = {}
    error = None
    for event in events:
        match event.get("type"):
            case "message_start":
                response |= event["message"]
            case "content_block_start":
                blocks.append(dict(event["content_block"]))
                open_blocks[event.get("index")] = blocks[-1]
            case "content_block_delta":
                _extend_block(open_blocks[event.get("index")], event["delta"])
            case "message_delta":
                response |= without_nulls(event.get("delta") or {})
                usage_so_far = usage_of(response.get("usage"))
                response["usage"] = usage_so_far | usage_of(event.get("usage"))
            case "error":
                error = event["error"]
                break

    for block in blocks:
        if arguments := block.pop("partial_json", ""):
            block["input"] = parse_if_json(arguments)
    response["content"] = [*(response.get("content") or []), *blocks]
    response["cut_off"] = bool(error) or response.get("stop_reason") in (None, "", "error")
    if error and not response["content"]:
        response["error"] = error
    return response


def _extend_block(block: Json, delta: Json) -> None:
    """Append a delta's text, thinking, signature, citation or piece of arguments to its block."""
    for name in delta.keys() & _STREAMED_FIELDS:
        so_far = block.get(name) or ""
        block[name] = so_far + delta[name]
    if "citation" in delta:
        block["citations"] = [*(block.get("citations") or []), delta["citation"]]
