"""Terms that code can decide."""

import json

import regex
from jsonschema import Draft202012Validator
from referencing import Registry
from referencing.exceptions import Unresolvable

from learning.rewards.score import Score
from learning.rewards.terms import CheckTerm

_REGEX_SECONDS = 1.0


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
        case "no_repetition":
            return not _repeats(regex.findall(r"\w+", reply.casefold()))


def _repeats(words: list[str]) -> bool:
    """Whether a third or more of the word pairs have come before."""
    pairs = list(zip(words, words[1:], strict=False))
    return bool(pairs) and len(set(pairs)) <= len(pairs) * 2 / 3
