"""A rule's pass rate, as its judge gives it and as reviewers' random labels correct it."""

from datetime import datetime

from django.db.models import Count, Q, QuerySet

from learning.rewards.terms import JudgeTerm, LearnedTerm
from learning.stats.corrected import CorrectedRate, corrected_rate
from learning.stats.intervals import proportion_interval
from learning.types.records import Record
from webapp.evals.models import Evaluation, Rule
from webapp.review.models import fair_draws
from webapp.review.priorities import verdicts_by
from webapp.traces.models import Source, Split


class PassRates(Record):
    """A rule's results over a period. The rates are null until there is something to count."""

    judged: int
    passed: int
    errors: int
    rate: float | None
    interval: tuple[float, float] | None
    checked: int
    """The number of judged traces that a reviewer labelled in a random draw."""
    corrected: CorrectedRate | None

    @property
    def low(self) -> float | None:
        return self.interval[0] if self.interval else None

    @property
    def high(self) -> float | None:
        return self.interval[1] if self.interval else None


def pass_rates(rule: Rule, since: datetime) -> PassRates:
    """Count a rule's verdicts on the traces from `since` on."""
    evaluations = rule.evaluations.filter(timestamp__gte=since)
    counts = evaluations.aggregate(
        judged=Count("pk", ~Q(verdict="")),
        passed=Count("pk", Q(verdict="good")),
        errors=Count("pk", ~Q(error="")),
    )
    judged = counts["judged"]
    passed = counts["passed"]
    checked = _checked_by_reviewers(rule, evaluations)
    return PassRates(
        judged=judged,
        passed=passed,
        errors=counts["errors"],
        rate=passed / judged if judged else None,
        interval=proportion_interval(passed, judged) if judged else None,
        checked=len(checked),
        corrected=corrected_rate(passed, judged, checked),
    )


def _checked_by_reviewers(
    rule: Rule,
    evaluations: "QuerySet[Evaluation]",
) -> list[tuple[bool, bool]]:
    """Say whether the judge, and whether a reviewer, passed each trace that was drawn at random."""
    draws = fair_draws(rule.project, rule.filter)
    drawn = evaluations.filter(trace__in=draws.values("trace")).exclude(verdict="")
    # A term that was fitted on a label, or shown it, agrees with it more than with other traffic.
    for term in rule.rubric_version.rubric.terms:
        if isinstance(term, LearnedTerm):
            drawn = drawn.exclude(trace__split=Split.TRAIN)
        elif isinstance(term, JudgeTerm) and term.examples:
            example_ids = [example.trace_id for example in term.examples]
            drawn = drawn.exclude(trace__external_id__in=example_ids)

    by_judge = dict(drawn.values_list("trace", "verdict"))
    if not by_judge:
        return []
    by_reviewers = verdicts_by(rule.project, Source.REVIEWER, list(by_judge))
    return [
        (verdict == "good", by_reviewers[trace] == "good")
        for trace, verdict in by_judge.items()
        if trace in by_reviewers
    ]
