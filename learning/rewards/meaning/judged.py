"""Asks a judge whether free text means what its reference means."""

from collections.abc import Sequence
from typing import Any

from learning.rewards.judge_client import (
    Judge,
    build_request,
    choice_in,
    choice_schema,
    score_or_error,
)
from learning.rewards.judge_replies import parse_json_object
from learning.rewards.meaning.comparison import ReplyAndReference
from learning.rewards.meaning.judged_together import CHOICE_VALUES, score_together
from learning.rewards.score import Score
from learning.rewards.truncation import shorten_to_fit, simplify_message, with_notice

_SCHEMA = choice_schema(list(CHOICE_VALUES))
_BLANKS = {
    "graded": '"reply" is what you grade',
    "answer": (
        '{"reason": "<one sentence that names the difference, if any>", '
        '"choice": "<same, partial or different>"}'
    ),
}


def score_by_judge(comparisons: Sequence[ReplyAndReference], judge: Judge) -> list[Score]:
    """Score each reply. A judge that fails gives an error, never a zero."""
    if judge.compares_groups and not judge.needs_separate_calls:
        return score_together(comparisons, judge)

    requests = []
    were_shortened = []
    for comparison in comparisons:
        case, is_shortened = shorten_to_fit(_case_of(comparison), judge.max_characters)
        request = build_request(
            "judge_prompt.txt", blanks=_BLANKS, data=case, schema=_SCHEMA, package=__package__
        )
        requests.append(request)
        were_shortened.append(is_shortened)

    def parse(position: int, reply: str) -> Score:
        verdict = parse_json_object(reply)
        choice = choice_in(verdict)
        reason = verdict.get("reason") or f'The judge chose "{choice}".'
        reason = with_notice(reason, is_shortened=were_shortened[position])
        return Score(CHOICE_VALUES[choice], reason)

    return [score_or_error(result) for result in judge.ask(requests, parse)]


def _case_of(comparison: ReplyAndReference) -> dict[str, Any]:
    return {
        "conversation": [simplify_message(message) for message in comparison.prompt.messages],
        "reference": comparison.reference.content,
        "reply": comparison.reply.content,
    }
