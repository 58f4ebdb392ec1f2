"""Asks a judge in one call whether each of a group's replies means what their reference means."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from learning.clients.inference import InferenceError
from learning.rewards.group_question import UNREADABLE, shuffle_and_name
from learning.rewards.judge_client import Judge, build_request, score_or_error
from learning.rewards.judge_replies import parse_json_object
from learning.rewards.meaning.comparison import ReplyAndReference
from learning.rewards.score import Score
from learning.rewards.truncation import (
    batches_that_fit,
    shorten_to_fit,
    simplify_message,
    with_notice,
)

CHOICE_VALUES = {"different": 0.0, "partial": 0.25, "same": 1.0}
_BLANKS = {
    "graded": '"replies" holds by name the replies that you grade, each as if it were the only one',
    "answer": (
        '{"reason": "<one sentence that names the differences, if any>", '
        '"r1": "<same, partial or different>", ...}, with a choice under the name of each reply.'
    ),
}


@dataclass(frozen=True)
class _Question:
    """The request for some replies to one prompt."""

    request: dict[str, Any]
    replies: dict[str, str]
    """Each reply's whole text, by the name that the judge knows it by."""
    is_shortened: bool

    @classmethod
    def of(cls, judge: Judge, comparison: ReplyAndReference, texts: Sequence[str]) -> Self:
        """Compare these texts with the reference of `comparison`."""
        replies = shuffle_and_name("", texts)
        case = {
            "conversation": [simplify_message(message) for message in comparison.prompt.messages],
            "reference": comparison.reference.content,
            "replies": replies,
        }
        shortened_case, is_shortened = shorten_to_fit(case, judge.max_characters)

        choice = {"type": "string", "enum": list(CHOICE_VALUES)}
        properties = {"reason": {"type": "string"}, **dict.fromkeys(replies, choice)}
        schema = {"type": "object", "properties": properties, "required": list(replies)}
        request = build_request("judge_prompt.txt", _BLANKS, shortened_case, schema, __package__)
        return cls(request, replies, is_shortened)

    def read(self, reply: str) -> dict[str, Score]:
        """Return each reply's score by its text. Raise ValueError if none can be read."""
        answer = parse_json_object(reply)
        reason = with_notice(answer.get("reason", ""), is_shortened=self.is_shortened)
        scores = {}
        for name, text in self.replies.items():
            value = CHOICE_VALUES.get(str(answer.get(name)).strip().casefold())
            scores[text] = UNREADABLE if value is None else Score(value, reason)

        if all(score.error for score in scores.values()):
            raise ValueError("The answer has no valid verdict.")
        return scores


def score_together(comparisons: Sequence[ReplyAndReference], judge: Judge) -> list[Score]:
    """Score each reply, with one call for the replies that share a prompt and a reference."""
    groups = defaultdict[tuple[int, str], list[ReplyAndReference]](list)
    for comparison in comparisons:
        groups[_group_key(comparison)].append(comparison)

    questions = []
    keys = []
    for key, group in groups.items():
        texts = sorted({comparison.reply.content for comparison in group})
        for batch in batches_that_fit(texts, judge.max_characters):
            questions.append(_Question.of(judge, group[0], batch))
            keys.append(key)
    results = judge.ask(
        [question.request for question in questions],
        lambda position, reply: questions[position].read(reply),
        is_whole=lambda scores: UNREADABLE not in scores.values(),
    )

    scores = {}
    for key, question, result in zip(keys, questions, results, strict=True):
        for text in question.replies.values():
            if isinstance(result, InferenceError):
                scores[key, text] = score_or_error(result)
            else:
                scores[key, text] = result[text]
    return [scores[_group_key(comparison), comparison.reply.content] for comparison in comparisons]


def _group_key(comparison: ReplyAndReference) -> tuple[int, str]:
    # A group's answers hold the same prompt object, which cannot be hashed.
    return id(comparison.prompt), comparison.reference.content
