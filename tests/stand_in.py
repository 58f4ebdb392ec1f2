"""A stand-in for a paid judge or a user's service, to inject faults and to see what is sent."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.support import serving


def completion(answer):
    content = answer if isinstance(answer, str) else json.dumps(answer)
    usage = {"prompt_tokens": 90, "completion_tokens": 10}
    return JSONResponse({"choices": [{"message": {"content": content}}], "usage": usage})


def for_groups_too(verdict):
    """Let a function that judges one reply also answer about a group, for one judge term."""

    def answer(data):
        if "replies" not in data:
            return verdict(data)
        replies = data["replies"].items()
        return {"c1": {name: verdict(data | {"reply": text})["choice"] for name, text in replies}}

    return answer


@contextmanager
def stand_in(answer):
    """`answer` takes the judged data, or a plain request's JSON. It may give a whole Response."""
    seen = SimpleNamespace(requests=[], answer=answer)

    async def handle(request):
        body = await request.body()
        data = json.loads(body)
        judged = request.url.path.endswith("completions")
        if judged and len(data["messages"]) > 1:
            data = json.loads(data["messages"][1]["content"])
        seen.requests.append(SimpleNamespace(data=data, body=body, headers=request.headers))
        given = await run_in_threadpool(seen.answer, data)
        return (
            given
            if isinstance(given, Response)
            else (completion if judged else JSONResponse)(given)
        )

    with serving(Starlette(routes=[Route("/{path:path}", handle, methods=["POST"])])) as url:
        seen.url = f"{url}/v1"
        yield seen
