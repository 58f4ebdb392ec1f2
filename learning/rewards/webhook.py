"""The user's own verifier, over HTTP."""

import json
from collections.abc import Sequence
from typing import Any

from learning.clients.address_guard import BARRED
from learning.clients.webhooks import WebhookResponse, post_signed
from learning.rewards.score import Score
from learning.rewards.terms import WebhookTerm
from learning.types import Answer, Task, Trajectory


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


def _score_in(reply: WebhookResponse) -> Score:
    if reply.failure == BARRED:
        return Score(error=BARRED)
    if reply.failure:
        return Score(error=f"The verifier did not answer ({reply.failure}).", retryable=True)
    if reply.status != 200:
        retryable = reply.status == 429 or reply.status >= 500
        return Score(error=f"The verifier answered {reply.status}.", retryable=retryable)
    try:
        verdict = json.loads(reply.body)
        if verdict["score"] is None or 0 <= verdict["score"] <= 1:
            value = None if verdict["score"] is None else float(verdict["score"])
            return Score(value, str(verdict.get("reason") or ""))
    except (ValueError, LookupError, TypeError, RecursionError):
        pass
    return Score(error='The verifier must answer {"score": a number from 0 to 1, or null}.')
