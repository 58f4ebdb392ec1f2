"""Terms that code can decide."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

import regex

from learning.rewards.patterns import occurs, validator_of
from learning.rewards.reference import score_reference
from learning.rewards.score import Answer, Score
from learning.rewards.terms import CheckTerm, ReferenceTerm
from learning.types import Task

_TOO_SLOW = Score(error="The pattern took too long: simplify it.")
_MOST_TIMEOUTS = 3
_NAMES_IT = ReferenceTerm(name="Right", match="contains")
_STOCK_WORDS, _STOCK_USES = 6, 3


def score_checks(term: CheckTerm, answers: Sequence[Answer]) -> list[Score]:
    if term.check != "not_stock":
        scores, timeouts = list[Score](), 0
        for task, reply in answers:
            scores.append(_score(term, task, reply) if timeouts < _MOST_TIMEOUTS else _TOO_SLOW)
            timeouts += scores[-1] is _TOO_SLOW
        return scores
    # Short replies, such as the names of classes, rightly repeat.
    said, questions = [tuple(words_of(reply)) for _, reply in answers], defaultdict(set)
    for words, (task, _) in zip(said, answers, strict=True):
        questions[words].add(task.query)
    return [Score(float(len(it) < _STOCK_WORDS or len(questions[it]) < _STOCK_USES)) for it in said]


def _score(term: CheckTerm, task: Task, reply: str) -> Score:
    match term.check:
        case "few_turns":
            extra = task.played.turns - 1 if task.played else _turns_since_the_user(task)
            return Score(max(0.0, 1 - extra / (term.limit or 1)))
        case "valid_calls":
            return Score(float(not (task.played and task.played.malformed)))
        case "right_or_unsure":
            if task.reference is None:
                return Score()
            right = score_reference(_NAMES_IT, task.reference, reply).value
            return Score(1.0) if right else score_check(term, reply)
    return score_check(term, reply)


def _turns_since_the_user(task: Task) -> int:
    roles = takewhile("user".__ne__, (it["role"] for it in reversed(task.prompt.messages)))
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
            return not repeats(words_of(reply))


def repeats(words: list[str]) -> bool:
    """Whether a third or more of the word pairs have come before."""
    pairs = list(zip(words, words[1:], strict=False))
    return bool(pairs) and len(set(pairs)) <= len(pairs) * 2 / 3
