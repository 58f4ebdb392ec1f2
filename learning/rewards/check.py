"""Scores check terms, which code can decide without a model."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import regex

from learning.rewards.patterns import check_validation_time, pattern_occurs, schema_validator
from learning.rewards.reference import score_text
from learning.rewards.score import Score
from learning.rewards.terms import CheckTerm, ReferenceTerm
from learning.rewards.tool_call_check import tool_call_error
from learning.types import Answer, Reply, RequestSettings, Task
from learning.types.json_values import parse_if_json

_TOO_SLOW = Score(error="The pattern took too long: simplify it.")
_SCHEMA_TOO_SLOW = Score(error="The JSON schema took too long: simplify its references.")
_MOST_TIMEOUTS = 3
_CONTAINS_REFERENCE = ReferenceTerm(name="Right", match="contains")
# Short replies, such as the names of classes, rightly repeat.
_FEWEST_WORDS_IN_STOCK_REPLY = 6
_FEWEST_USES_OF_STOCK_REPLY = 3


def score_checks(term: CheckTerm, answers: Sequence[Answer]) -> list[Score]:
    """Score each answer. A turn that calls tools gets a score only from `valid_calls`."""
    if term.check == "valid_calls":
        return [_pass_or_fail(_has_valid_calls(answer)) for answer in answers]

    text_answers = [answer for answer in answers if not answer.reply.calls]
    if term.check == "not_stock":
        text_scores = iter(_score_not_stock(text_answers))
    else:
        text_scores = iter(_score_each(term, text_answers))
    return [Score() if answer.reply.calls else next(text_scores) for answer in answers]


def score_check(term: CheckTerm, reply: str) -> Score:
    """Score a reply by its text alone, with no regard to its task or to other replies."""
    try:
        return _pass_or_fail(_passes(term, reply.strip()))
    except TimeoutError:
        return _too_slow(term)
    except ValueError as error:
        cause = str(error).splitlines()[0]
        return Score(error=f"The JSON schema cannot be used: {cause}")


def breaks_schema(reply: Reply, settings: RequestSettings) -> bool:
    """Say whether the reply's content is not the JSON that its request asks for."""
    schema = settings.json_schema
    if schema is None or reply.calls:
        return False

    try:
        return not _fits_schema(reply.content, schema)
    except (ValueError, TimeoutError):
        # The schema cannot be used, but the reply must still be JSON.
        return not _fits_schema(reply.content, {})


def words_of(text: str) -> list[str]:
    """Return the text's words, in lower case."""
    return regex.findall(r"\w+", text.casefold())


def is_repetitive(words: list[str]) -> bool:
    """Say whether a third or more of the pairs of neighbouring words have come before."""
    pairs = list(pairwise(words))
    if not pairs:
        return False
    return len(set(pairs)) <= len(pairs) * 2 / 3


def _too_slow(term: CheckTerm) -> Score:
    return _SCHEMA_TOO_SLOW if term.check == "json_schema" else _TOO_SLOW


def _pass_or_fail(passes: bool) -> Score:
    return Score(1.0 if passes else 0.0)


def _has_valid_calls(answer: Answer) -> bool:
    if answer.trajectory:
        return not answer.trajectory.malformed

    tools = answer.task.prompt.tools
    if tools and any(tool_call_error(call, tools) for call in answer.reply.calls):
        return False
    return not answer.reply.malformed


def _score_not_stock(answers: Sequence[Answer]) -> list[Score]:
    """Fail each reply that is also given, word for word, to several other questions."""
    replies = [tuple(words_of(answer.reply.content)) for answer in answers]
    questions_by_reply = defaultdict(set)
    for words, answer in zip(replies, answers, strict=True):
        questions_by_reply[words].add(answer.task.prompt.query)

    scores = []
    for words in replies:
        is_short = len(words) < _FEWEST_WORDS_IN_STOCK_REPLY
        is_rare = len(questions_by_reply[words]) < _FEWEST_USES_OF_STOCK_REPLY
        scores.append(_pass_or_fail(is_short or is_rare))
    return scores


def _score_each(term: CheckTerm, answers: Sequence[Answer]) -> list[Score]:
    """Score the answers one by one, and give up on a pattern that keeps timing out."""
    scores = []
    timeouts = 0
    for answer in answers:
        if timeouts >= _MOST_TIMEOUTS:
            scores.append(_too_slow(term))
            continue

        score = _score_answer(term, answer)
        if score is _too_slow(term):
            timeouts += 1
        scores.append(score)
    return scores


def _score_answer(term: CheckTerm, answer: Answer) -> Score:
    reply = answer.reply.content
    match term.check:
        case "few_turns":
            share_of_limit = _extra_turns(answer) / (term.limit or 1)
            return Score(max(0.0, 1 - share_of_limit))
        case "no_repetition":
            # Where the right answer repeats, so may the reply.
            reference_words = words_of(answer.task.reference.text or "")
            if is_repetitive(reference_words):
                return Score(1.0)
        case "right_or_unsure":
            reference = answer.task.reference.text
            if reference is None:
                return Score()
            if score_text(_CONTAINS_REFERENCE, reference, reply).value:
                return Score(1.0)
    return score_check(term, reply)


def _extra_turns(answer: Answer) -> int:
    """Count the assistant's turns before the one that is scored."""
    if answer.trajectory:
        return answer.trajectory.turns - 1
    return _turns_since_the_user(answer.task)


def _turns_since_the_user(task: Task) -> int:
    turns = 0
    for message in reversed(task.prompt.messages):
        if message["role"] == "user":
            break
        if message["role"] == "assistant":
            turns += 1
    return turns


def _passes(term: CheckTerm, reply: str) -> bool:
    match term.check:
        case "matches" | "right_or_unsure":
            return pattern_occurs(term.pattern or "", reply)
        case "avoids":
            return not pattern_occurs(term.pattern or "", reply)
        case "one_of":
            return reply in (term.options or [])
        case "max_words":
            return len(reply.split()) <= (term.limit or 0)
        case "json_schema":
            return _fits_schema(reply, term.json_schema or {})
        case "one_answer":
            return len(_options_named(reply, term.options or [])) <= 1
        case _:
            # The items of a JSON list rightly have the same keys.
            is_json = isinstance(parse_if_json(reply), dict | list)
            return is_json or not is_repetitive(words_of(reply))


def _fits_schema(text: str, schema: dict[str, Any]) -> bool:
    """Say whether the text is JSON that fits. Raise ValueError if the schema cannot be used."""
    validator = schema_validator(schema)
    try:
        value = json.loads(text)
        check_validation_time(schema, value)
        return validator.is_valid(value)
    except (ValueError, RecursionError):
        return False


def _options_named(reply: str, options: list[str]) -> set[str]:
    """Return the options in the reply. Of "card" and "card lost", only the longer is found."""
    lower_case = [option.casefold() for option in options]
    named = regex.findall(r"(?<!\w)\L<options>(?!\w)", reply.casefold(), options=lower_case)
    return set(named)
