"""The user's own verifier, over HTTP."""

import hashlib
import hmac
import json
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx

from learning.rewards.score import Answer, Score
from learning.rewards.terms import WebhookTerm

_CONCURRENCY, SECONDS = 8, 30


def signed_post(
    client: httpx.Client, url: str, secret: str, payload: dict[str, Any]
) -> httpx.Response:
    body, now = json.dumps(payload).encode(), int(time.time())
    mac = hmac.new(secret.encode(), b"%d.%b" % (now, body), hashlib.sha256).hexdigest()
    headers = {"Content-Type": "application/json", "Tracewheel-Signature": f"t={now},v1={mac}"}
    return client.post(url, content=body, headers=headers)


def score_by_webhook(term: WebhookTerm, secret: str, answers: Sequence[Answer]) -> list[Score]:
    def ask(answer: Answer) -> Score:
        task, reply = answer
        case = {"messages": task.prompt.messages, "tools": task.prompt.tools, "reply": reply}
        try:
            response = signed_post(client, term.url, secret, case | {"reference": task.reference})
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            return Score(
                error=f"The verifier did not answer ({type(error).__name__}).", may_pass=True
            )
        if response.status_code != 200:
            return Score(
                error=f"The verifier answered {response.status_code}.",
                may_pass=response.status_code == 429 or response.is_server_error,
            )
        try:
            verdict = response.json()
            if verdict["score"] is None or 0 <= verdict["score"] <= 1:
                value = None if verdict["score"] is None else float(verdict["score"])
                return Score(value, str(verdict.get("reason") or ""))
        except (ValueError, LookupError, TypeError):
            pass
        return Score(error='The verifier must answer {"score": a number from 0 to 1, or null}.')

    with httpx.Client(timeout=SECONDS) as client, ThreadPoolExecutor(_CONCURRENCY) as pool:
        return list(pool.map(ask, answers))
