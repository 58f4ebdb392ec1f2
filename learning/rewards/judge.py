"""Scores judge terms: an LLM answers one plain-language criterion.

A judge that fails gives an error, never a zero.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from learning.rewards.judge_client import (
    Judge,
    build_request,
    choice_schema,
    score_or_error,
)
from learning.rewards.judge_replies import parse_json_object
from learning.rewards.score import Score
from learning.rewards.terms import JudgeTerm
from learning.rewards.truncation import (
    SHORTENED_NOTICE,
    shorten_to_fit,
    simplify_message,
    transcript,
)
from learning.types import Answer, Message, Task

_MESSAGES_AFTER_A_SUSPECT = 6


def score_judged(judge: Judge, term: JudgeTerm, answers: Sequence[Answer]) -> list[Score]:
    """Score each answer, with one request for each."""
    requests = []
    were_shortened = []
    for answer in answers:
        case = judge_case(answer.task)
        case["reply"] = text_to_judge(answer)
        case, is_shortened = shorten_to_fit(case, judge.max_characters)
        requests.append(judge_request(term, case))
        were_shortened.append(is_shortened)

    def parse(position: int, reply: str) -> Score:
        score = _parse_verdict(term, reply)
        if were_shortened[position]:
            return replace(score, reason=f"{SHORTENED_NOTICE} {score.reason}")
        return score

    return [score_or_error(result) for result in judge.ask(requests, parse)]


def text_to_judge(answer: Answer) -> str:
    """Return the reply as a judge reads it. Of an episode, that is all that the assistant did."""
    if answer.trajectory:
        return transcript(answer.trajectory.with_final_reply(answer.reply.content))
    return answer.reply.text


def judge_case(task: Task) -> dict[str, Any]:
    """Return what a judge is told of a task: its conversation, and what its labels say."""
    reference = task.reference
    case: dict[str, Any] = {
        "conversation": [simplify_message(message) for message in task.prompt.messages],
    }
    if reference.text:
        case["good_reply"] = reference.text
    if reference.bad_replies:
        case["bad_replies"] = [reply.text for reply in reference.bad_replies]

    failed_attempt = _failed_attempt(task)
    if failed_attempt:
        case["failed_attempt"] = [simplify_message(message) for message in failed_attempt]
    if reference.notes:
        case["reviewer_notes"] = list(reference.notes)
    return case


def _failed_attempt(task: Task) -> list[Message]:
    """Return how production went on from the prompt, if the conversation was flagged bad."""
    if not task.reference.failed:
        return []

    length = _MESSAGES_AFTER_A_SUSPECT
    if task.last_turn is not None:
        # An episode's mistake may lie in any of its turns.
        episode_length = task.last_turn + 1 - task.prompt.turn
        length = max(length, episode_length)
    return task.prompt.continuation[:length]


def judge_request(term: JudgeTerm, case: dict[str, Any]) -> dict[str, Any]:
    """Return the chat request that asks the term's criterion of one case."""
    data = case
    if term.examples:
        data = {"examples": shown_examples(term)} | case

    blanks = {"criterion": term.criterion, "choices": json.dumps(term.choices)}
    return build_request("judge_prompt.txt", blanks, data, choice_schema(term.choices))


def shown_examples(term: JudgeTerm) -> list[dict[str, Any]]:
    """Return the term's examples as a judge reads them."""
    return [example.model_dump(exclude={"trace_id"}) for example in term.examples or []]


def choice_value(term: JudgeTerm, choice: object) -> float | None:
    """Return a choice's place in the term's list, from 0 to 1, or None if it is not there."""
    choices = [known.casefold() for known in term.choices]
    given = str(choice).strip().casefold()
    if given not in choices:
        return None
    best_place = len(choices) - 1
    return choices.index(given) / best_place


def _parse_verdict(term: JudgeTerm, reply: str) -> Score:
    verdict = parse_json_object(reply)
    value = choice_value(term, verdict["choice"])
    if value is None:
        raise ValueError("The choice is not one of the term's.")
    return Score(value, reason=str(verdict.get("reason", "")))
