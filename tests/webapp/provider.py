"""A stand-in for another provider's model."""

import itertools
from contextlib import contextmanager
from types import SimpleNamespace

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from tests.support import serving
from tests.tiny_agent import KIND_OF


@contextmanager
def paid_model():
    """It is right when its prompt says "think". Of several samples, every third is."""
    seen = SimpleNamespace(requests=[], alternating=False, most=10**6)

    async def chat(request):
        seen.requests.append(asked := await request.json())
        if len(seen.requests) > seen.most:
            return JSONResponse({"error": "No credit."}, 402)
        rules, *_, question = (message["content"] for message in asked["messages"])
        kind = next((KIND_OF[word] for word in question.split() if word in KIND_OF), "?")
        turn = sum(request["messages"] == asked["messages"] for request in seen.requests)
        right = turn % 2 if seen.alternating else "think" in rules
        said = itertools.cycle([kind if right else "Unsure.", "unsure", kind])
        choices = [
            {"index": n, "message": {"content": next(said)}, "finish_reason": "stop"}
            for n in range(asked.get("n", 1))
        ]
        usage = {"prompt_tokens": 100, "completion_tokens": 5 * len(choices)}
        return JSONResponse({"choices": choices, "usage": usage})

    with serving(Starlette(routes=[Route("/v1/chat/completions", chat, methods=["POST"])])) as url:
        seen.url = f"{url}/v1"
        yield seen
