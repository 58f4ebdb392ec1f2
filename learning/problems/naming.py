"""Names a problem: by a judge's model, or by the words that set its failures apart."""

import math
from collections import Counter
from collections.abc import Sequence

from learning.clients.inference import InferenceError
from learning.problems.wording import possible_keywords
from learning.rewards.judge_client import Judge, build_request
from learning.rewards.judge_replies import parse_json_object

LONGEST_NAME = 80

_KEYWORDS = 3
_DESCRIPTIONS_SHOWN = 12


def keywords(descriptions: Sequence[str], others: Sequence[str] = ()) -> list[str]:
    """Return the words that are common in a problem's failures, and rare in the other failures.

    A word must be in two descriptions, so that no name is taken from a single conversation.
    """
    own_counts = Counter(word for text in descriptions for word in possible_keywords(text))
    other_counts = Counter(word for text in others for word in possible_keywords(text))

    def tf_idf(word: str) -> float:
        rarity = 1 + math.log((1 + len(others)) / (1 + other_counts[word]))
        return own_counts[word] * rarity**2

    repeated = sorted(word for word, count in own_counts.items() if count > 1)
    best = sorted(repeated, key=tf_idf, reverse=True)[:_KEYWORDS]
    # They read more easily in the order in which they were written.
    return sorted(best, key=" ".join(descriptions).casefold().index)


def judged_names(judge: Judge, problems: Sequence[Sequence[str]]) -> list[str | InferenceError]:
    """Return a name for each problem, given its failures' descriptions, the most typical first."""
    requests = [
        build_request(
            "name_prompt.txt",
            blanks={},
            data={"failures": list(descriptions[:_DESCRIPTIONS_SHOWN])},
            schema=None,
            package=__package__,
        )
        for descriptions in problems
    ]
    return judge.ask(requests, _parse_name)


def _parse_name(position: int, reply: str) -> str:
    name = parse_json_object(reply)["name"]
    if not isinstance(name, str) or not name.strip():
        raise ValueError("The judge gave no name.")
    return " ".join(name.split())[:LONGEST_NAME]
