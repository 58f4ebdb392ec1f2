"""The API's routes by which a user's own loop samples a run's policy and sends back episodes."""

from typing import Any

from ninja import Router

from learning.formats.validation import read_as
from learning.server.schemas import ChatRequest
from learning.types.json_values import parse_request
from webapp.projects.access import KeyRequest
from webapp.traces.api import documented_body
from webapp.training import own_loop
from webapp.training.api import get_run_or_404
from webapp.training.requests import Groups
from webapp.training.responses import (
    OwnLoopCompletion,
    OwnLoopFinished,
    OwnLoopGroupsAccepted,
    OwnLoopUsage,
)

router = Router(tags=["own loop"], exclude_unset=True, by_alias=True)


@router.post(
    "/runs/{int:number}/v1/chat/completions",
    response=OwnLoopCompletion,
    openapi_extra=documented_body(ChatRequest),
)
def post_completion(request: KeyRequest, number: int) -> OwnLoopCompletion:
    """Sample the run's current policy. The token ids are kept under the reply's id."""
    run = get_run_or_404(request, number)
    body = parse_request(request.body)
    chat_request = read_as(ChatRequest, body)
    completion = own_loop.sample_completion(run=run, chat_request=chat_request, body=body)

    # This stays JSON here, since importing `SampledTurn` would load torch in the web process.
    sampled: Any = completion.sampled
    prompt_tokens = len(sampled["turn"]["prompt"])
    reply_tokens = len(sampled["turn"]["rollout"]["tokens"])
    return OwnLoopCompletion(
        id=completion.name,
        object="chat.completion",
        created=int(completion.created_at.timestamp()),
        model=f"run-{number}",
        policy_version=completion.version,
        choices=[sampled["choice"]],
        usage=OwnLoopUsage(
            prompt_tokens=prompt_tokens,
            completion_tokens=reply_tokens,
            total_tokens=prompt_tokens + reply_tokens,
        ),
    )


@router.post("/runs/{int:number}/groups", response=OwnLoopGroupsAccepted)
def post_groups(request: KeyRequest, number: int, body: Groups) -> OwnLoopGroupsAccepted:
    """Send one step's episodes. If one is stale or unknown, none is taken."""
    run = get_run_or_404(request, number)
    step = own_loop.submit_groups(run=run, body=body)
    return OwnLoopGroupsAccepted(step=step, steps=run.steps)


@router.post("/runs/{int:number}/finish", response=OwnLoopFinished)
def post_finish(request: KeyRequest, number: int) -> OwnLoopFinished:
    """End the run before its last step. Its adapter then goes to the gate."""
    run = get_run_or_404(request, number)
    own_loop.close_loop(run=run, actor=request.auth.actor)
    return OwnLoopFinished()
