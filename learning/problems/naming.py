"""Names a problem: by a judge's model, or by the words that set its failures apart."""

import math
from collections import Counter
from collections.abc import Sequence

from Stemmer import Stemmer

from learning.clients.inference import InferenceError
from learning.problems.wording import Embed, possible_keywords
from learning.rewards.judge_client import Judge, build_request
from learning.rewards.judge_replies import parse_json_object

LONGEST_NAME = 80

_KEYWORDS = 3
_WORDS_COMPARED = 150
_DESCRIPTIONS_SHOWN = 12


def keywords(
    descriptions: Sequence[str], embed: Embed, others: Sequence[str] = (), min_count: int = 1
) -> list[str]:
    """Return the words that are near a problem's meaning, common in it, and rare in the others.

    A word must be in `min_count` of the descriptions. They come in the order first written.
    """
    own_counts = Counter(word for text in descriptions for word in possible_keywords(text))
    other_counts = Counter(word for text in others for word in possible_keywords(text))
    common = [word for word, count in own_counts.items() if count >= min_count]
    words = sorted(common, key=lambda word: (-own_counts[word], word))[:_WORDS_COMPARED]
    if not words:
        return []

    # Differently worded notes may share no word, so counts alone would name them badly.
    closeness = embed(words) @ embed(descriptions).mean(axis=0)
    scores = {}
    for word, similarity in zip(words, closeness.clip(min=0), strict=True):
        rarity = 1 + math.log((1 + len(others)) / (1 + other_counts[word]))
        scores[word] = similarity**2 * math.sqrt(own_counts[word]) * rarity**2

    stemmer = Stemmer("english")
    best_by_stem: dict[str, str] = {}
    for word in sorted(words, key=lambda word: scores[word], reverse=True):
        best_by_stem.setdefault(stemmer.stemWord(word), word)
    best = list(best_by_stem.values())[:_KEYWORDS]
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
