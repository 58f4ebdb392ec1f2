"""A rule's pass rate, as its judge gives it and as reviewers' random labels correct it."""

from datetime import datetime
from typing import NamedTuple

from django.db.models import OuterRef, Subquery

from learning.rewards.terms import JudgeTerm, LearnedTerm
from learning.stats.corrected import CorrectedRate, corrected_rate
from learning.stats.intervals import proportion_interval
from learning.types.records import Record
from webapp.evals.models import Rule
from webapp.review.models import fair_draws
from webapp.review.priorities import verdicts_by
from webapp.traces.models import Source, Split, Verdict


class VerdictCounts(NamedTuple):
    passed: int
    failed: int


class PassRates(Record):
    """A rule's results over a period. The rates are null until there is something to count."""

    judged: int
    passed: int
    errors: int
    unjudged: int
    """The number of traces that it read without an error, and had no verdict on."""
    rate: float | None
    interval: tuple[float, float] | None
    checked: int
    """The number of judged traces that a reviewer labelled in a random draw."""
    corrected: CorrectedRate | None

    @property
    def failed(self) -> int:
        return self.judged - self.passed

    @property
    def low(self) -> float | None:
        return self.interval[0] if self.interval else None

    @property
    def high(self) -> float | None:
        return self.interval[1] if self.interval else None


def pass_rates(rule: Rule, since: datetime, counted: VerdictCounts | None = None) -> PassRates:
    """Count a rule's verdicts on the traces from `since` on, unless they are `counted` already."""
    evaluations = rule.evaluations.filter(timestamp__gte=since)
    # Separate counts, each of one range of an index, are quicker than a pass that tells them apart.
    counted = counted or VerdictCounts(
        passed=evaluations.filter(verdict=Verdict.GOOD).count(),
        failed=evaluations.filter(verdict=Verdict.BAD).count(),
    )
    passed = counted.passed
    judged = counted.passed + counted.failed
    without_verdict = evaluations.filter(verdict="").count()
    errors = rule.errors_since(since).count()
    checked = _checked_by_reviewers(rule, since)
    return PassRates(
        judged=judged,
        passed=passed,
        errors=errors,
        unjudged=max(0, without_verdict - errors),
        rate=passed / judged if judged else None,
        interval=proportion_interval(passed, judged) if judged else None,
        checked=len(checked),
        corrected=corrected_rate(passed, judged, checked),
    )


def _checked_by_reviewers(rule: Rule, since: datetime) -> list[tuple[bool, bool]]:
    """Say whether the judge, and whether a reviewer, passed each trace that was drawn at random."""
    draws = fair_draws(rule.project, rule.filter)
    terms = rule.rubric_version.rubric.terms if rule.rubric_version else []
    # A term that was fitted on a label, or shown it, agrees with it more than with other traffic.
    for term in terms:
        if isinstance(term, LearnedTerm):
            draws = draws.exclude(trace__split=Split.TRAIN)
        elif isinstance(term, JudgeTerm) and term.examples:
            example_ids = [example.trace_id for example in term.examples]
            draws = draws.exclude(trace__external_id__in=example_ids)

    # With a join, a planner might read all the rule's verdicts in search of the few draws.
    evaluation = rule.evaluations.filter(trace=OuterRef("trace"), timestamp__gte=since)
    rows = draws.values_list("trace", Subquery(evaluation.values("verdict")))
    by_judge = {trace: verdict for trace, verdict in rows if verdict}
    if not by_judge:
        return []
    by_reviewers = verdicts_by(rule.project, Source.REVIEWER, list(by_judge))
    return [
        (verdict == "good", by_reviewers[trace] == "good")
        for trace, verdict in by_judge.items()
        if trace in by_reviewers
    ]
