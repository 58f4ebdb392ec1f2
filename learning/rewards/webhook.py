"""Scores webhook terms, by asking the user's own verifier over HTTP."""

import json
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any

from learning.clients.address_guard import PRIVATE_ADDRESS_MESSAGE
from learning.clients.webhooks import WebhookResponse, post_signed
from learning.rewards.score import Score
from learning.rewards.terms import WebhookTerm
from learning.types import Answer

_INVALID_VERDICT = Score(error='The verifier must answer {"score": a number from 0 to 1, or null}.')


def score_by_webhook(term: WebhookTerm, secret: str, answers: Sequence[Answer]) -> list[Score]:
    """Score each answer, with one request for each. The requests are signed with `secret`."""
    payloads = [_payload(answer) for answer in answers]
    responses = post_signed(term.url, secret, payloads)
    return [_parse_response(response) for response in responses]


def _payload(answer: Answer) -> dict[str, Any]:
    task = answer.task
    trajectory = answer.trajectory
    messages = list(task.prompt.messages)
    if trajectory:
        messages.extend(trajectory.steps)

    payload: dict[str, Any] = {
        "messages": messages,
        "tools": task.prompt.tools,
        "reply": answer.reply.content,
        "reference": task.reference.text,
    }

    tool_calls = answer.reply.as_message().get("tool_calls")
    if tool_calls:
        functions = [call["function"] for call in tool_calls]
        calls_text = json.dumps(functions, ensure_ascii=False)
        payload["reply"] = f"{answer.reply.content}\nTool calls: {calls_text}".strip()
        payload["tool_calls"] = tool_calls

    if trajectory:
        payload["episode"] = {
            "id": trajectory.id,
            "trace_id": task.trace_id,
            "start": len(task.prompt.messages),
            "ending": trajectory.ending,
        }
    return payload


def _parse_response(response: WebhookResponse) -> Score:
    if response.failure == PRIVATE_ADDRESS_MESSAGE:
        return Score(error=PRIVATE_ADDRESS_MESSAGE)
    if response.failure:
        return Score(error=f"The verifier did not answer ({response.failure}).", retryable=True)

    status = response.status
    if status != HTTPStatus.OK:
        is_busy = status == HTTPStatus.TOO_MANY_REQUESTS
        is_broken = status >= HTTPStatus.INTERNAL_SERVER_ERROR
        return Score(error=f"The verifier answered {status}.", retryable=is_busy or is_broken)

    try:
        return _parse_verdict(json.loads(response.body))
    except (ValueError, LookupError, TypeError, RecursionError):
        return _INVALID_VERDICT


def _parse_verdict(verdict: Any) -> Score:
    value = verdict["score"]
    reason = str(verdict.get("reason") or "")
    if value is None:
        return Score(reason=reason)
    if 0 <= value <= 1:
        return Score(float(value), reason)
    return _INVALID_VERDICT
