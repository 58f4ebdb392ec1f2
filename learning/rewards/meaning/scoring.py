"""Sends each comparison to the method that suits its reference, and batches the models' work."""

from collections.abc import Sequence

from learning.rewards.judge_client import Judge
from learning.rewards.meaning.calls import CallsMatch, match_calls
from learning.rewards.meaning.comparison import Entailment, ReplyAndReference
from learning.rewards.meaning.free_text import score_by_entailment
from learning.rewards.meaning.json_replies import JsonMatch, is_json, match_json
from learning.rewards.meaning.judged import score_by_judge
from learning.rewards.meaning.labels import is_label, score_label
from learning.rewards.meaning.loose_text import alike_in_meaning
from learning.rewards.score import Score
from learning.types import Reply


def score_by_meaning(
    comparisons: Sequence[ReplyAndReference], *, judge: Judge | None, entailment: Entailment
) -> list[Score]:
    """Score each reply from 0 to 1. A right one scores 0.5 or more, and a wrong one less."""
    scores: dict[int, Score] = {}
    matches: dict[int, CallsMatch | JsonMatch] = {}
    free_texts: dict[int, ReplyAndReference] = {}
    for position, comparison in enumerate(comparisons):
        outcome = _compare_without_models(comparison)
        if outcome is None:
            free_texts[position] = comparison
        elif isinstance(outcome, Score):
            scores[position] = outcome
        else:
            matches[position] = outcome

    match_scores = _score_matches(list(matches.values()), entailment)
    scores.update(zip(matches, match_scores, strict=True))

    text_comparisons = list(free_texts.values())
    if judge and text_comparisons:
        text_scores = score_by_judge(text_comparisons, judge)
    else:
        text_scores = score_by_entailment(text_comparisons, entailment)
    scores.update(zip(free_texts, text_scores, strict=True))

    return [scores[position] for position in range(len(comparisons))]


def _compare_without_models(comparison: ReplyAndReference) -> Score | CallsMatch | JsonMatch | None:
    """Return a score where code can decide, paired fields for structures, or None for free text."""
    reference = comparison.reference
    reply = comparison.reply
    expected = reference.content.strip()
    given = reply.content.strip()

    if not given and not reply.calls:
        return Score(0.0, "The reply is empty.")
    if not expected and not reference.calls:
        return Score(reason="The reference is empty.")
    if _compared_parts(reply) == _compared_parts(reference):
        return Score(1.0, "It equals the reference.")

    if reference.calls:
        return match_calls(comparison)
    if reply.calls or reply.malformed:
        return Score(0.0, "It calls a tool where text was due.")
    if is_json(expected):
        return match_json(comparison)
    if is_label(expected, comparison.prompt):
        return score_label(expected, given)
    return None


def _compared_parts(reply: Reply) -> tuple[str, list[str], bool]:
    """Return all that a comparison reads of a reply, which leaves out its reasoning."""
    call_keys = [call.key for call in reply.calls]
    return reply.content.strip(), call_keys, reply.malformed


def _score_matches(
    matches: Sequence[CallsMatch | JsonMatch], entailment: Entailment
) -> list[Score]:
    """Compare all the free-text fields in one batch, and then score each match."""
    text_pairs = []
    for match in matches:
        for field in match.fields:
            if field.is_free_text:
                text_pairs.append((field.expected, field.given))
    verdicts = alike_in_meaning(text_pairs, entailment)

    def texts_agree(expected: str, given: str) -> bool:
        return verdicts[expected, given]

    return [match.score(texts_agree) for match in matches]
