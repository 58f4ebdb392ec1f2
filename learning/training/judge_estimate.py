"""Counts what scoring some groups would take of a judge, by building the requests unsent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from learning.clients.inference import InferenceError
from learning.rewards.grader import Grader
from learning.rewards.judge_client import Judge
from learning.rewards.terms import JudgeTerm, RankTerm, ReferenceTerm, Term
from learning.training.scoring import UnscoredGroup, score_groups

_TOKENS_OF_A_REASON = 40
_TOKENS_OF_A_VERDICT = 7

_T = TypeVar("_T")


@dataclass(frozen=True)
class JudgeCost:
    """A number of calls and their tokens. A mean over groups need not be whole."""

    calls: float = 0
    tokens: float = 0

    def __add__(self, other: "JudgeCost") -> "JudgeCost":
        return JudgeCost(self.calls + other.calls, self.tokens + other.tokens)

    def __mul__(self, factor: float) -> "JudgeCost":
        return JudgeCost(self.calls * factor, self.tokens * factor)


@dataclass(frozen=True)
class _DryRunJudge(Judge):
    """Keeps the requests that it is given, and sends none."""

    requests: list[dict[str, Any]] = field(default_factory=list)

    def ask(
        self,
        requests: Sequence[dict[str, Any]],
        parse: Callable[[int, str], _T],
        is_whole: Callable[[_T], bool] = lambda _: True,
    ) -> list[_T | InferenceError]:
        self.requests.extend(requests)
        return [InferenceError("The request was only counted.", 400) for _ in requests]


def cost_per_group(
    grader: Grader,
    terms: Sequence[Term],
    groups: Sequence[UnscoredGroup],
    count_tokens: Callable[[str], int],
) -> JudgeCost:
    """Return the mean cost of scoring one of the groups with these terms of the grader's rubric."""
    terms = [term for term in terms if _may_call_the_judge(grader, term)]
    if grader.judge is None or not terms or not groups:
        return JudgeCost()

    settings = {setting.name: getattr(grader.judge, setting.name) for setting in fields(Judge)}
    judge = _DryRunJudge(**settings)
    dry_grader = replace(
        grader,
        rubric=grader.rubric.model_copy(update={"terms": terms}),
        judge=judge,
        meaning_judge=judge if grader.meaning_judge else None,
    )
    score_groups(dry_grader, groups)

    tokens = 0
    for request in judge.requests:
        tokens += sum(count_tokens(message["content"]) for message in request["messages"])
        tokens += _answer_tokens(request["response_format"]["json_schema"]["schema"])
    return JudgeCost(len(judge.requests), tokens) * (1 / len(groups))


def _may_call_the_judge(grader: Grader, term: Term) -> bool:
    if isinstance(term, ReferenceTerm):
        return grader.meaning_judge is not None
    return isinstance(term, JudgeTerm | RankTerm)


def _answer_tokens(schema: dict[str, Any]) -> int:
    """Return the usual length of an answer that follows this schema."""
    tokens = 0
    for name, part in schema["properties"].items():
        if "properties" in part:
            tokens += _answer_tokens(part)
        else:
            tokens += _TOKENS_OF_A_REASON if name == "reason" else _TOKENS_OF_A_VERDICT
    return tokens
