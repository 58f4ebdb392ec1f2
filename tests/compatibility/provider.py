"""A stand-in for a model provider, whose models answer by a script."""

import json
import random
from contextlib import contextmanager

from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tests.support import serving

MODELS = ["right", "wrong", "coin", "needs-asking", "judge"]
USAGE = {"prompt_tokens": 9, "completion_tokens": 1, "total_tokens": 10}
WRITTEN_TASKS = [
    {"question": "Which shelf of the market holds the ripe mangoes?", "answer": "fruit"},
    {"question": "My grandmother bakes a pie with cherries on Sundays.", "answer": "fruit"},
]


def judge(messages):
    """Write a better prompt, write new tasks or give a verdict, whichever is asked for."""
    if len(messages) == 1:
        return "```\nplease name the kind\n```"
    if '"tasks"' in messages[0]["content"]:
        return json.dumps({"tasks": WRITTEN_TASKS})
    return json.dumps({"choice": "good", "reason": "It names a kind."})


def reply_of(model, messages):
    if model == "judge":
        return judge(messages)
    if model == "coin":
        return random.choice(["fruit", "animal"])
    if model == "wrong" or (model == "needs-asking" and "please" not in messages[0]["content"]):
        return "stone"
    words = set(messages[-1]["content"].split())
    return "fruit" if words & {"apple", "pear"} else "animal"


async def complete(request):
    body = await request.json()
    message = {"role": "assistant", "content": reply_of(body["model"], body["messages"])}
    reply = {"id": "reply", "created": 1, "model": body["model"], "usage": USAGE}
    choice = {"index": 0, "finish_reason": "stop"}
    if body.get("stream"):
        chunk = {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
        events = f"data: {json.dumps(reply | chunk)}\n\ndata: [DONE]\n\n"
        return Response(events, media_type="text/event-stream")
    choices = [choice | {"index": index, "message": message} for index in range(body.get("n", 1))]
    return JSONResponse(reply | {"object": "chat.completion", "choices": choices})


@contextmanager
def provider():
    """Serve the models on loopback, and yield their base URL."""
    models = JSONResponse({"object": "list", "data": [{"id": name} for name in MODELS]})
    routes = [
        Route("/v1/chat/completions", complete, methods=["POST"]),
        Route("/v1/models", models, methods=["GET"]),
    ]
    with serving(Starlette(routes=routes)) as url:
        yield f"{url}/v1"
