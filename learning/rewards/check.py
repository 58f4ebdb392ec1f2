"""Terms that code can decide."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile

import regex

from learning.rewards.patterns import occurs, validator_of
from learning.rewards.reference import score_text
from learning.rewards.score import Score
from learning.rewards.terms import CheckTerm, ReferenceTerm
from learning.rewards.tool_call_check import fault_in
from learning.types import Answer, Reply, RequestSettings, Task
from learning.types.json_values import unwrap

_TOO_SLOW = Score(error="The pattern took too long: simplify it.")
_MOST_TIMEOUTS = 3
_NAMES_IT = ReferenceTerm(name="Right", match="contains")
_STOCK_WORDS = 6
_STOCK_USES = 3


def score_checks(term: CheckTerm, answers: Sequence[Answer]) -> list[Score]:
    """Only `valid_calls` reads a turn that calls tools. The other checks are about text."""
    if term.check == "valid_calls":
        return [Score(float(_has_valid_calls(answer))) for answer in answers]
    texts = [answer for answer in answers if not answer.reply.calls]
    scores = iter(_score_stock(texts) if term.check == "not_stock" else _score_each(term, texts))
    return [Score() if answer.reply.calls else next(scores) for answer in answers]


def breaks_schema(reply: Reply, settings: RequestSettings) -> bool:
    """Say whether the reply's content is not the JSON that its request asks for."""
    if (schema := settings.json_schema) is None or reply.calls:
        return False
    try:
        validator = validator_of(schema)
    except ValueError:
        validator = validator_of({})
    try:
        return not validator.is_valid(json.loads(reply.content))
    except (ValueError, RecursionError):
        return True


def _has_valid_calls(answer: Answer) -> bool:
    if answer.trajectory:
        return not answer.trajectory.malformed
    tools = answer.task.prompt.tools
    faulty = bool(tools) and any(fault_in(call, tools) for call in answer.reply.calls)
    return not (answer.reply.malformed or faulty)


def _score_each(term: CheckTerm, answers: Sequence[Answer]) -> Iterator[Score]:
    timeouts = 0
    for answer in answers:
        score = _score(term, answer) if timeouts < _MOST_TIMEOUTS else _TOO_SLOW
        timeouts += score is _TOO_SLOW
        yield score


def _score_stock(answers: Sequence[Answer]) -> Iterator[Score]:
    replies = [tuple(words_of(answer.reply.content)) for answer in answers]
    questions = defaultdict(set)
    for words, answer in zip(replies, answers, strict=True):
        questions[words].add(answer.task.prompt.query)
    for words in replies:
        # Short replies, such as the names of classes, rightly repeat.
        yield Score(float(len(words) < _STOCK_WORDS or len(questions[words]) < _STOCK_USES))


def _score(term: CheckTerm, answer: Answer) -> Score:
    reply = answer.reply.content
    match term.check:
        case "few_turns":
            trajectory = answer.trajectory
            extra = trajectory.turns - 1 if trajectory else _turns_since_the_user(answer.task)
            return Score(max(0.0, 1 - extra / (term.limit or 1)))
        case "no_repetition":
            # Where the right answer repeats, so may the reply.
            if repeats(words_of(answer.task.reference.text or "")):
                return Score(1.0)
        case "right_or_unsure":
            if (reference := answer.task.reference.text) is None:
                return Score()
            if score_text(_NAMES_IT, reference, reply).value:
                return Score(1.0)
    return score_check(term, reply)


def _turns_since_the_user(task: Task) -> int:
    roles = takewhile(
        "user".__ne__, (message["role"] for message in reversed(task.prompt.messages))
    )
    return list(roles).count("assistant")


def words_of(text: str) -> list[str]:
    return regex.findall(r"\w+", text.casefold())


def score_check(term: CheckTerm, reply: str) -> Score:
    try:
        return Score(float(_passes(term, reply.strip())))
    except TimeoutError:
        return _TOO_SLOW
    except ValueError as error:
        return Score(error=f"The JSON schema cannot be used: {str(error).splitlines()[0]}")


def _passes(term: CheckTerm, reply: str) -> bool:
    match term.check:
        case "matches" | "avoids" | "right_or_unsure":
            return occurs(term.pattern or "", reply) == (term.check != "avoids")
        case "one_of":
            return reply in (term.options or [])
        case "max_words":
            return len(reply.split()) <= (term.limit or 0)
        case "json_schema":
            validator = validator_of(term.json_schema or {})
            try:
                return validator.is_valid(json.loads(reply))
            except (ValueError, RecursionError):
                return False
        case "one_answer":
            # Of options that overlap, such as "card" and "card lost", the longest is found.
            options = [option.casefold() for option in term.options or []]
            return len(set(regex.findall(r"(?<!\w)\L<it>(?!\w)", reply.casefold(), it=options))) < 2
        case _:
            # The items of a JSON list rightly have the same keys.
            return isinstance(unwrap(reply), dict | list) or not repeats(words_of(reply))


def repeats(words: list[str]) -> bool:
    """Whether a third or more of the word pairs have come before."""
    pairs = list(zip(words, words[1:], strict=False))
    return bool(pairs) and len(set(pairs)) <= len(pairs) * 2 / 3
