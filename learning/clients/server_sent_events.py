"""Writes and reads a streamed chat completion, as server-sent events."""

import json
from collections.abc import AsyncIterator
from typing import Any

from learning.clients.openai_errors import failure_in, parse_error
from learning.types.json_values import dump_json

DONE_EVENT = b"data: [DONE]\n\n"
"""The event that ends a stream."""


class BrokenStream(Exception):
    """A stream carried an error, or ended before its reply did."""


def encode_event(chunk: dict[str, Any]) -> bytes:
    """Encode a chunk as one event."""
    return b"data: %b\n\n" % dump_json(chunk)


async def read_chunks(received: AsyncIterator[bytes]) -> AsyncIterator[list[dict[str, Any]]]:
    """Yield the chunks that have arrived together, as lists that are never empty.

    The stream is read to its very end, so that the connection can be used again.
    """
    started = False
    ended = False
    async for lines in _read_lines(received):
        chunks: list[dict[str, Any]] = []
        failure = None
        for line in lines:
            if not line.startswith(b"data:"):
                continue
            payload = line.removeprefix(b"data:").strip()
            if not payload:
                continue
            if payload == b"[DONE]":
                ended = True
                continue

            chunk = _parse_chunk(payload)
            if chunk is None:
                failure = parse_error(payload.decode(errors="replace"))["message"]
                break
            failure = failure_in(chunk)
            # A failure in the very first chunk is held back, so that another model can step in.
            if failure is None or started or chunks:
                chunks.append(chunk)
            if failure is not None:
                break

            # Some providers send no [DONE].
            for choice in chunk["choices"]:
                if choice.get("finish_reason"):
                    ended = True

        if chunks:
            started = True
            yield chunks
        if failure is not None:
            raise BrokenStream(f"The model server's stream failed: {failure}")

    if not (started and ended):
        raise BrokenStream("The model server's stream ended before the reply did.")


async def _read_lines(received: AsyncIterator[bytes]) -> AsyncIterator[list[bytes]]:
    """Yield the lines that have arrived together. The last may lack its line break."""
    partial_line = b""
    async for data in received:
        *lines, partial_line = (partial_line + data).split(b"\n")
        yield lines
    # Half an event is left out, and the reply then lacks its end.
    if partial_line.rstrip().endswith((b"}", b"[DONE]")):
        yield [partial_line]


def _parse_chunk(payload: bytes) -> dict[str, Any] | None:
    """Return the chunk, with a list of `choices`, or None if it is malformed or is an error."""
    try:
        chunk: dict[str, Any] = json.loads(payload)
        choices = chunk.get("choices") or []
    except (ValueError, TypeError, AttributeError):
        return None

    if chunk.get("error") or not isinstance(choices, list):
        return None
    for choice in choices:
        if not isinstance(choice, dict):
            return None
    chunk["choices"] = choices
    return chunk
