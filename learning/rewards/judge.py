"""An LLM answers one plain-language criterion. A failure is an error, never a zero."""

import asyncio
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from string import Template
from typing import Any

from learning.conversation import Task
from learning.rewards.score import Answer, Score
from learning.rewards.terms import JudgeTerm
from learning.serving.client import InferenceClient, InferenceError


@dataclass(frozen=True)
class Judge:
    url: str
    model: str
    api_key: str = field(default="", repr=False)

    def score(self, term: JudgeTerm, answers: Sequence[Answer]) -> list[Score]:
        return asyncio.run(self._score_all(term, answers))

    async def _score_all(self, term: JudgeTerm, answers: Sequence[Answer]) -> list[Score]:
        requests = [{"model": self.model, **judge_request(term, *answer)} for answer in answers]
        async with InferenceClient(self.url, self.api_key) as client:
            replies = await client.chat_texts(requests, concurrency=8)
        return [
            Score(error=str(reply))
            if isinstance(reply, InferenceError)
            else read_verdict(term, reply)
            for reply in replies
        ]


def judge_request(term: JudgeTerm, task: Task, reply: str) -> dict[str, Any]:
    template = Template(files(__package__).joinpath("judge_prompt.txt").read_text("utf-8"))
    rules = template.substitute(criterion=term.criterion, choices=json.dumps(term.choices))
    labels = {
        "good_reply": task.reference,
        "bad_replies": task.bad_outputs,
        "reviewer_notes": task.notes,
    }
    case = {
        "conversation": task.prompt.messages,
        **{name: value for name, value in labels.items() if value},
        "reply": reply,
    }
    # Escaped, judged text cannot spell a control token of the judge's chat template.
    data = json.dumps(case, ensure_ascii=False).replace("<", "\\u003c")
    schema = {
        "type": "object",
        "properties": {
            "reason": {"type": "string"},
            "choice": {"type": "string", "enum": term.choices},
        },
        "required": ["choice"],
    }
    return {
        "messages": [{"role": "system", "content": rules}, {"role": "user", "content": data}],
        "temperature": 0,
        "max_tokens": 400,
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "verdict", "schema": schema},
        },
    }


def read_verdict(term: JudgeTerm, reply: str) -> Score:
    answer = re.sub(r"^\s*<think>.*?(</think>|\Z)", "", reply, flags=re.DOTALL)
    choices = [choice.casefold() for choice in term.choices]
    try:
        verdict = json.loads(answer[answer.index("{") : answer.rindex("}") + 1])
        rank = choices.index(str(verdict["choice"]).strip().casefold())
    except (ValueError, KeyError):
        return Score(error=f"The judge gave none of the choices: {reply[:200]!r}")
    return Score(rank / (len(choices) - 1), reason=str(verdict.get("reason", "")))
