from typing import Any

from django.shortcuts import get_object_or_404
from ninja import Router

from learning.formats.native import read_as
from learning.server.schemas import ChatRequest
from learning.types.json_values import parse_json
from webapp.projects.access import KeyRequest
from webapp.traces.api import documented_body
from webapp.training import own_loop

router = Router(tags=["own loop"])


@router.post("/runs/{int:number}/v1/chat/completions", openapi_extra=documented_body(ChatRequest))
def post_completion(request: KeyRequest, number: int) -> dict[str, Any]:
    """Samples the run's current policy, and keeps the token ids under the reply's id."""
    run = get_object_or_404(request.auth.project.runs, number=number)
    body = parse_json(request.body)
    row = own_loop.complete(run=run, asked=read_as(ChatRequest, body), body=body)
    sampled: Any = row.sampled
    prompt = len(sampled["turn"]["prompt"])
    said = len(sampled["turn"]["rollout"]["tokens"])
    return {
        "id": row.name,
        "object": "chat.completion",
        "created": int(row.created_at.timestamp()),
        "model": f"run-{number}",
        "policy_version": row.version,
        "choices": [sampled["choice"]],
        "usage": {
            "prompt_tokens": prompt,
            "completion_tokens": said,
            "total_tokens": prompt + said,
        },
    }


@router.post("/runs/{int:number}/groups")
def post_groups(request: KeyRequest, number: int, body: own_loop.Groups) -> dict[str, Any]:
    """One step's episodes. If one is stale or unknown, none is taken."""
    run = get_object_or_404(request.auth.project.runs, number=number)
    return {"step": own_loop.submit(run=run, sent=body), "steps": run.steps}


@router.post("/runs/{int:number}/finish")
def post_finish(request: KeyRequest, number: int) -> dict[str, Any]:
    """Ends the run before its last step. Its adapter then goes to the gate."""
    run = get_object_or_404(request.auth.project.runs, number=number)
    own_loop.finish(run=run, actor=request.auth.actor)
    return {}
