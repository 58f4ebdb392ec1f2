"""Measures a rule that reads next messages against reviewers' verdicts on the same replies."""

from collections.abc import Iterator

from django.db.models import Exists, OuterRef

from learning.rewards.calibration import calibrate
from learning.rewards.next_message import answered_replies
from learning.rewards.score import PASS_MARK
from learning.types import digest
from webapp.evals.models import Rule
from webapp.evals.records import RuleCalibration
from webapp.rubrics.from_labels import reviewer_sources
from webapp.traces.export import load_traces
from webapp.traces.models import Label, Source, Split, Trace, Verdict
from webapp.traces.verdicts import verdicts_on

_MAX_LABELS = 200
_SCORE_BY_VERDICT: dict[str, float] = {Verdict.BAD: 0.0, Verdict.GOOD: 1.0}


def calibrate_if_changed(*, rule: Rule) -> None:
    """Measure the rule again if its latest reviewed traces, or their labels, have changed."""
    sources = reviewer_sources(rule.project)
    trace_pks = _latest_reviewed(rule, sources)
    evaluations = rule.evaluations.filter(trace__in=trace_pks).order_by("trace")
    lengths = dict(evaluations.values_list("trace", "length"))
    label_pks = Label.objects.filter(trace__in=trace_pks).values_list("pk", flat=True)
    inputs = digest([list(lengths.items()), list(label_pks), sources])
    if inputs == rule.calibration_inputs:
        return

    cases: list[tuple[bool, float]] = []
    for trace in load_traces(rule.project, lengths):
        cases += _cases_in(trace, rule, sources, length_read=lengths[trace.pk])
    stored = _measure(cases).as_json() if cases else None
    Rule.objects.filter(pk=rule.pk).update(stored_calibration=stored, calibration_inputs=inputs)


def _latest_reviewed(rule: Rule, sources: list[str]) -> list[int]:
    """Return traces that the rule has read. None is held out, since judges are chosen by this."""
    was_read = Exists(rule.evaluations.filter(trace=OuterRef("trace"), error=""))
    labels = rule.project.labels.filter(was_read, source__in=sources)
    labels = labels.exclude(trace__split=Split.HELD_OUT).order_by("-trace")
    return list(labels.values_list("trace", flat=True)[:_MAX_LABELS])


def _cases_in(
    trace: Trace, rule: Rule, sources: list[str], length_read: int
) -> Iterator[tuple[bool, float]]:
    """Yield whether reviewers passed each reply that the rule read, and the rule's score of it."""
    by_reviewers = verdicts_on(trace, sources)
    scores = {
        label.turn: _SCORE_BY_VERDICT[label.verdict]
        for label in trace.labels.all()
        if label.source == Source.JUDGE and label.author == rule.author
    }
    for reply in answered_replies(trace.conversation):
        verdict = by_reviewers[reply.turn]
        was_read = reply.turn + 1 < length_read
        if was_read and (verdict.good or verdict.bad):
            # A reply that drew no reaction passes, so the wrong replies that are missed count too.
            yield verdict.good, scores.get(reply.turn, PASS_MARK)


def _measure(cases: list[tuple[bool, float]]) -> RuleCalibration:
    calibration = calibrate([is_good for is_good, _ in cases], [score for _, score in cases])
    good_scores = [score for is_good, score in cases if is_good]
    bad_scores = [score for is_good, score in cases if not is_good]
    return RuleCalibration(
        good=len(good_scores),
        good_flagged=sum(score < PASS_MARK for score in good_scores),
        bad=len(bad_scores),
        bad_flagged=sum(score < PASS_MARK for score in bad_scores),
        kappa=calibration.agreement.kappa,
        kappa_interval=calibration.agreement.kappa_interval,
        auc=calibration.auc,
        auc_interval=calibration.auc_interval,
        may_be_chance=calibration.may_be_chance,
    )
