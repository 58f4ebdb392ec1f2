"""A streamed chat completion, as server-sent events."""

import json
from collections.abc import AsyncIterator
from typing import Any

from learning.clients.openai_errors import error_in
from learning.types.json_values import dump_json

DONE = b"data: [DONE]\n\n"


class BrokenStream(Exception):
    pass


def event(chunk: dict[str, Any]) -> bytes:
    return b"data: %b\n\n" % dump_json(chunk)


async def read_chunks(received: AsyncIterator[bytes]) -> AsyncIterator[list[dict[str, Any]]]:
    """Lists that are never empty. It reads to the end, so that the connection can be used again."""
    rest = b""
    ended = False
    started = False
    async for data in received:
        *lines, rest = (rest + data).split(b"\n")
        chunks = []
        failure = None
        for text in (line[5:].strip() for line in lines if line.startswith(b"data:")):
            if text == b"[DONE]":
                ended = True
            elif text and (chunk := _chunk(text)) is not None:
                chunks.append(chunk)
                # Some providers send no [DONE].
                ended |= any(choice.get("finish_reason") for choice in chunk["choices"])
            elif text:
                failure = error_in(text.decode(errors="replace"))["message"]
                break
        if chunks:
            started = True
            yield chunks
        if failure is not None:
            raise BrokenStream(f"The model server's stream failed: {failure}")
    if not (started and ended):
        raise BrokenStream("The model server's stream ended before the reply did.")


def _chunk(text: bytes) -> dict[str, Any] | None:
    try:
        chunk: dict[str, Any] = json.loads(text)
        chunk["choices"] = chunk.get("choices") or []
    except (ValueError, TypeError, AttributeError):
        return None
    sound = isinstance(chunk["choices"], list) and all(
        type(choice) is dict for choice in chunk["choices"]
    )
    return chunk if sound and not chunk.get("error") else None
