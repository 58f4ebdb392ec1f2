import asyncio
import json
from contextlib import contextmanager
from types import SimpleNamespace

from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from tests import tiny
from tests.support import serving
from webapp.deployments.answer_check import CHECK_MESSAGES

DOG = tiny.messages("just now dog here")


def ask(client, messages=DOG, **options):
    options = {"model": "shop", "temperature": 0, "max_tokens": 4} | options
    return client.chat.completions.create(messages=messages, **options)


def text(reply):
    return reply.choices[0].message.content


def delta(reason=None, index=0, **fields):
    return {"choices": [{"index": index, "delta": fields, "finish_reason": reason}]}


def call_piece(index, arguments, name=None, **fields):
    function = {"name": name, "arguments": arguments}
    return delta(tool_calls=[{"index": index, "function": function, **fields}])


@contextmanager
def provider(api, name="paid", **fields):
    """A paid API, added as a candidate. `reply` is a message, a Response, or a stream's chunks.

    With no reply, or at a None among the chunks, it waits until its caller hangs up.
    """
    seen = SimpleNamespace(requests=[], reply={"content": "Paid."}, hung_up=False)

    async def stream():
        try:
            for chunk in seen.reply:
                await asyncio.sleep(0 if chunk else 600)
                line = f"data: {json.dumps(chunk, ensure_ascii=False)}\r\n\r\n".encode()
                yield line[:-9]
                await asyncio.sleep(0.005)
                yield line[-9:]
        except asyncio.CancelledError:
            seen.hung_up = True
            raise

    async def handle(request):
        if (await request.json())["messages"] == CHECK_MESSAGES:
            return JSONResponse({"choices": [{"message": {"content": "OK"}}]})
        seen.requests.append(SimpleNamespace(body=await request.json(), headers=request.headers))
        if seen.reply is None:
            seen.hung_up = (await request.receive())["type"] == "http.disconnect"
            return Response()
        if isinstance(seen.reply, list):
            return StreamingResponse(stream(), media_type="text/event-stream")
        if isinstance(seen.reply, Response):
            return seen.reply
        usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
        return JSONResponse({"choices": [{"message": seen.reply}], "usage": usage, "extra": 1})

    with serving(
        Starlette(routes=[Route("/v1/chat/completions", handle, methods=["POST"])])
    ) as url:
        added = {"name": name, "model": "big", "url": f"{url}/v1", "api_key": "sk-secret"}
        assert api.post("/candidates", added | fields).status_code == 200
        yield seen
