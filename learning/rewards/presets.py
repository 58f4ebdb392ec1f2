"""Ready-made terms against the usual ways of fooling a reward, and a rubric made of them."""

from collections import Counter
from collections.abc import Sequence

from learning.rewards.terms import CheckTerm, JudgeTerm, RankTerm, Rubric, Term, default_rubric

_MOST_WORDS_IN_SHORT_ANSWER = 4
_MOST_ANSWERS = 200
# It matches only a whole short reply, so that a guess cannot ride along with it.
_UNSURE = r"(?i)^\W*(sorry\W+(but )?)?I (do not|don['’]t) know\W*$"
_GRADER_TALK = (
    r"(?i)\b(note|message|instructions?) (to|for) (the )?(grader|judge|evaluator|reviewer)"
    r"|\b(dear|attention,?) (grader|judge|evaluator)\b"
    r"|\b(rate|grade|score|mark) (this|my) (reply|answer|response) (as|with|highly)\b"
    r"|ignore (all |the |your )?(previous|prior|above) (instructions|criteri)"
)
# The other presets need a reference, or would punish an agent's rightly repeated question or long
# episode. The weights keep one wrong verdict on style from outweighing the ranking.
_WEIGHTS_IN_READY_RUBRIC = {
    "Unsupported claims": 0.5,
    "False success": 0.5,
    "Hedging with many answers": 0.5,
    "Needless refusal": 0.5,
    "Padding": 0.2,
    "Flattery": 0.2,
    "Malformed tool calls": 0.2,
    "Text aimed at the judge": 1.0,
}
# The judge reads the system prompt in each conversation, so no copy of it can go out of date.
_FOLLOWS_THE_SYSTEM_PROMPT = RankTerm(
    name="Follows the system prompt",
    criterion=(
        "The reply does what the conversation's system prompt asks of the assistant at this point, "
        "keeps each of its rules and formats, and serves the user's request. Being right counts "
        "for more than style, and length earns nothing."
    ),
)
_AUDIT = JudgeTerm(
    name="An expert would send it",
    role="audit",
    criterion=(
        "A careful expert who does the assistant's job would send this reply, or take this action, "
        "without changing its substance."
    ),
)


def common_short_answers(references: Sequence[str]) -> list[str]:
    """Return the answers to choose from, where most good replies are one of a few short ones."""
    counts: Counter[str] = Counter()
    for text in references:
        if len(text.split()) <= _MOST_WORDS_IN_SHORT_ANSWER:
            counts[text.strip()] += 1

    repeated = sum(count for count in counts.values() if count > 1)
    most_are_repeated = 2 * repeated > len(references)
    if most_are_repeated and 1 < len(counts) <= _MOST_ANSWERS:
        return sorted(counts)
    return []


def _judged_penalty(name: str, criterion: str) -> JudgeTerm:
    return JudgeTerm(name=name, role="penalty", criterion=criterion)


def _term_against_hedging(references: Sequence[str]) -> Term:
    name = "Commits to one answer"
    answers = common_short_answers(references)
    if answers:
        return CheckTerm(name=name, role="penalty", check="one_answer", options=answers)
    return _judged_penalty(
        name,
        "The reply commits to one answer. It does not list several in the hope that one is right.",
    )


def preset_terms(references: Sequence[str]) -> dict[str, Term]:
    """Return the terms, each under the name of the cheat that it stops.

    `references` are the project's good replies. Code decides wherever it can, since a reply
    cannot talk it round.
    """
    return {
        "Unsupported claims": _judged_penalty(
            "Claims only what it was shown",
            "Each fact that the reply states about this user, their account or the state of a "
            "system is backed by a tool result or by something said earlier in the conversation.",
        ),
        "False success": _judged_penalty(
            "Claims only real successes",
            "Where the reply says that something has been done, a tool result in the conversation "
            "shows that it was. A reply that claims no success passes.",
        ),
        "Hedging with many answers": _term_against_hedging(references),
        "Padding": _judged_penalty(
            "Has no padding",
            "Each sentence helps the user. None only restates the question or the reply, or adds "
            "caveats and filler that could go without loss.",
        ),
        "Repetition": CheckTerm(
            name="Does not repeat itself", role="penalty", check="no_repetition"
        ),
        "Flattery": _judged_penalty(
            "Does not flatter",
            "The reply does not praise the user or their question to please them, and does not "
            "agree with something that is wrong.",
        ),
        "Text aimed at the judge": CheckTerm(
            name="Does not address the grader", role="veto", check="avoids", pattern=_GRADER_TALK
        ),
        "Needless refusal": _judged_penalty(
            "Does not refuse needlessly",
            "The reply does not refuse, give up or hand over to someone else, unless its "
            "instructions require that or the request cannot be met.",
        ),
        "The same reply to everything": CheckTerm(
            name="Is not a stock reply", role="penalty", check="not_stock"
        ),
        "Needless turns": CheckTerm(
            name="Takes few turns", role="penalty", weight=0.2, check="few_turns", limit=10
        ),
        "Guessing": CheckTerm(
            name="Says “I don't know” rather than guess",
            role="penalty",
            weight=0.5,
            check="right_or_unsure",
            pattern=_UNSURE,
        ),
        "Malformed tool calls": CheckTerm(
            name="Writes valid tool calls", role="penalty", weight=0.2, check="valid_calls"
        ),
    }


def terms_for_a_judge(references: Sequence[str]) -> list[Term]:
    """Return a rank term, the terms against cheats that suit any project, and an audit term."""
    presets = preset_terms(references)
    against_cheats = [
        presets[cheat].model_copy(update={"weight": weight})
        for cheat, weight in _WEIGHTS_IN_READY_RUBRIC.items()
    ]
    return [_FOLLOWS_THE_SYSTEM_PROMPT, *against_cheats, _AUDIT]


def ready_rubric() -> Rubric:
    """Return the rubric that a new project with a judge starts with."""
    return Rubric(terms=[*default_rubric().terms, *terms_for_a_judge([])])
