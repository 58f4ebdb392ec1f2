"""The user's own verifier, over HTTP."""

import asyncio
import hashlib
import hmac
import json
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import aiohttp

from learning.rewards.score import Score
from learning.rewards.terms import WebhookTerm
from learning.serving.addresses import BARRED, connector, was_barred
from learning.types import Answer, Task, Trajectory

_CONCURRENCY, _SECONDS, _LONGEST_REPLY = 8, 30, 1 << 20


class Reply(NamedTuple):
    status: int
    """0 where there was no answer."""
    body: bytes = b""
    failure: str = ""


def post_signed(
    url: str, secret: str, payloads: Sequence[dict[str, Any]], api_key: str = ""
) -> list[Reply]:
    """Redirects are not followed."""

    async def post(session: aiohttp.ClientSession, payload: dict[str, Any]) -> Reply:
        async with slots:
            body, now = json.dumps(payload).encode(), int(time.time())
            mac = hmac.new(secret.encode(), b"%d.%b" % (now, body), hashlib.sha256).hexdigest()
            signed = {"Tracewheel-Signature": f"t={now},v1={mac}"}
            try:
                async with session.post(
                    url, data=body, headers=signed, allow_redirects=False
                ) as it:
                    said = b""
                    while more := await it.content.read(_LONGEST_REPLY - len(said)):
                        said += more
                    return Reply(it.status, said)
            except (aiohttp.ClientError, TimeoutError, ValueError) as error:
                return Reply(0, failure=BARRED if was_barred(error) else type(error).__name__)

    async def post_all() -> list[Reply]:
        async with aiohttp.ClientSession(
            connector=connector(guarded=True),
            timeout=aiohttp.ClientTimeout(_SECONDS),
            headers={"Content-Type": "application/json"}
            | ({"Authorization": f"Bearer {api_key}"} if api_key else {}),
        ) as session:
            return await asyncio.gather(*(post(session, it) for it in payloads))

    slots = asyncio.Semaphore(_CONCURRENCY)
    return asyncio.run(post_all())


def score_by_webhook(term: WebhookTerm, secret: str, answers: Sequence[Answer]) -> list[Score]:
    cases = [_case(answer) for answer in answers]
    return [_score_in(reply) for reply in post_signed(term.url, secret, cases)]


def _case(answer: Answer) -> dict[str, Any]:
    task = answer.task
    trajectory = answer.trajectory
    case: dict[str, Any] = {
        "messages": [*task.prompt.messages, *(trajectory.steps if trajectory else ())],
        "tools": task.prompt.tools,
        "reply": answer.reply.content,
        "reference": task.reference.text,
    }
    if calls := answer.reply.as_message().get("tool_calls"):
        functions = json.dumps([call["function"] for call in calls], ensure_ascii=False)
        case["reply"] = f"{answer.reply.content}\nTool calls: {functions}".strip()
        case["tool_calls"] = calls
    return case | ({"episode": _about(task, trajectory)} if trajectory else {})


def _about(task: Task, played: Trajectory) -> dict[str, Any]:
    start = len(task.prompt.messages)
    return {"id": played.id, "trace_id": task.trace_id, "start": start, "ending": played.ending}


def _score_in(reply: Reply) -> Score:
    if reply.failure == BARRED:
        return Score(error=BARRED)
    if reply.failure:
        return Score(error=f"The verifier did not answer ({reply.failure}).", may_pass=True)
    if reply.status != 200:
        may_pass = reply.status == 429 or reply.status >= 500
        return Score(error=f"The verifier answered {reply.status}.", may_pass=may_pass)
    try:
        verdict = json.loads(reply.body)
        if verdict["score"] is None or 0 <= verdict["score"] <= 1:
            value = None if verdict["score"] is None else float(verdict["score"])
            return Score(value, str(verdict.get("reason") or ""))
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    return Score(error='The verifier must answer {"score": a number from 0 to 1, or null}.')
