"""A free stand-in for a closed model's API: python provider.py PORT.

It is no language model. It picks the queue whose line in the system prompt shares most words
with the message, so it makes many mistakes for a reviewer to correct.
"""

import re
import sys
import time
import uuid

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

MODEL = "closed-model"


def stems(text: str) -> set[str]:
    """Return the first four letters of each word, so that "printer" matches "printers"."""
    return {word[:4] for word in re.findall(r"[a-z-]{3,}", text.lower())}


def choose_queue(system_prompt: str, message: str) -> str:
    topics: dict[str, str] = dict(re.findall(r"^(\w+): (.+)$", system_prompt, re.MULTILINE))
    words = stems(message)
    return max(
        topics, key=lambda queue: len(words & stems(f"{queue} {topics[queue]}")), default="OK"
    )


async def complete(request: Request) -> JSONResponse:
    messages = (await request.json())["messages"]
    queue = choose_queue(messages[0]["content"], messages[-1]["content"])
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": queue},
        "finish_reason": "stop",
    }
    return JSONResponse(
        {
            "id": f"chatcmpl-{uuid.uuid4().hex}",
            "object": "chat.completion",
            "created": int(time.time()),
            "model": MODEL,
            "choices": [choice],
        }
    )


async def list_models(request: Request) -> JSONResponse:
    return JSONResponse({"object": "list", "data": [{"id": MODEL, "object": "model"}]})


if __name__ == "__main__":
    routes = [
        Route("/v1/chat/completions", complete, methods=["POST"]),
        Route("/v1/models", list_models),
    ]
    uvicorn.run(Starlette(routes=routes), host="127.0.0.1", port=int(sys.argv[1]), access_log=False)
