"""Terms that code can decide."""

import json
from collections import defaultdict
from collections.abc import Sequence

import regex
from jsonschema import Draft202012Validator
from referencing import Registry
from referencing.exceptions import Unresolvable

from learning.rewards.score import Answer, Score
from learning.rewards.terms import CheckTerm

_REGEX_SECONDS = 1.0
_STOCK_WORDS, _STOCK_USES = 6, 3


def score_checks(term: CheckTerm, answers: Sequence[Answer]) -> list[Score]:
    if term.check != "not_stock":
        return [score_check(term, reply) for _, reply in answers]
    # Short replies, such as the names of classes, rightly repeat.
    said, questions = [tuple(words_of(reply)) for _, reply in answers], defaultdict(set)
    for words, (task, _) in zip(said, answers, strict=True):
        questions[words].add(task.query)
    return [Score(float(len(it) < _STOCK_WORDS or len(questions[it]) < _STOCK_USES)) for it in said]


def words_of(text: str) -> list[str]:
    return regex.findall(r"\w+", text.casefold())


def score_check(term: CheckTerm, reply: str) -> Score:
    try:
        return Score(float(_passes(term, reply.strip())))
    except TimeoutError:
        return Score(error="The pattern took too long: simplify it.")
    except Unresolvable as error:
        return Score(error=f"The JSON schema refers to {error.ref}, which is not part of it.")


def _passes(term: CheckTerm, reply: str) -> bool:
    match term.check:
        case "matches" | "avoids":
            found = regex.search(term.pattern or "", reply, timeout=_REGEX_SECONDS)
            return bool(found) == (term.check == "matches")
        case "one_of":
            return reply in (term.options or [])
        case "max_words":
            return len(reply.split()) <= (term.limit or 0)
        case "json_schema":
            # An empty registry keeps the validator from fetching references.
            validator = Draft202012Validator(term.json_schema or {}, registry=Registry())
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
