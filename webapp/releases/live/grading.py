"""Scores units' replies with the veto terms and, where they are the metric, the audit terms."""

from statistics import fmean

from learning.errors import UserError
from learning.rewards.grader import Grader
from learning.rewards.score import PASS_MARK
from learning.rewards.terms import Term
from learning.types import Answer
from webapp.core.jobs import State
from webapp.releases.audit_terms import independent_audit_terms
from webapp.releases.live import units
from webapp.releases.live.decision import LiveComparison
from webapp.releases.live.grading_schedule import grading_period, live_vetoes, units_to_grade
from webapp.releases.models import Grading, Release, Unit
from webapp.rubrics.assessing import recorded_answers
from webapp.rubrics.grading import build_grader
from webapp.traces.models import Call

_BATCH_SIZE = 50

_ScoresByTerm = dict[str, dict[int, float]]
"""By the term's name, and then by the call's key. A call that a term did not score is absent."""


def grade_units(job: Grading) -> None:
    """Score every unit that is due, a batch at a time, and add the scores to the comparison."""
    experiment = job.experiment
    release = experiment.release
    vetoes = live_vetoes(release)
    audits = independent_audit_terms(release) if release.rule.live_metric == "audit" else []
    terms = list({term.name: term for term in vetoes + audits}.values())
    rubric = release.rubric_version.rubric
    grader = build_grader(release.project, rubric, terms=terms, fitted_on=[])

    while experiment.active:
        batch = list(units_to_grade(experiment)[:_BATCH_SIZE])
        if not batch:
            break
        calls = units.calls_by_unit(experiment, batch, within=grading_period(release))
        samples = {key: _first_middle_and_last(unit_calls) for key, unit_calls in calls.items()}
        sampled_calls = [call for sample in samples.values() for call in sample]
        answers = _answers_by_call(release, sampled_calls)
        scores = _score(grader, terms, answers)

        with units.updating_comparison(experiment) as comparison:
            if not job.update_if_held():
                return
            for unit in batch:
                sample = samples.get(unit.key, [])
                _add_vetoes(comparison, unit, sample, scores, vetoes)
                if audits:
                    _add_audit_value(comparison, unit, sample, scores, audits)
                unit.to_grade = False
            # Without audit terms the value comes from ratings, and may have been set meanwhile.
            changed_fields = ["to_grade", "value"] if audits else ["to_grade"]
            Unit.objects.bulk_update(batch, changed_fields)
    job.end(State.DONE)


def _first_middle_and_last(calls: list[Call]) -> list[Call]:
    last = len(calls) - 1
    positions = sorted({0, last // 2, last})
    return [calls[position] for position in positions]


def _answers_by_call(release: Release, calls: list[Call]) -> dict[int, Answer]:
    """Return the reply of each call that its arm's candidate answered, by the call's key."""
    answered = [call for call in calls if not (call.error or call.fell_back)]
    traces = release.project.traces.filter(pk__in=[call.trace_id for call in answered])
    answers_by_trace = {trace.pk: recorded_answers(trace) for trace in traces}

    answers = {}
    for call in answered:
        answers_by_turn = answers_by_trace.get(call.trace_id, {})
        if answer := answers_by_turn.get(call.turn):
            answers[call.pk] = answer
    return answers


def _score(grader: Grader, terms: list[Term], answers: dict[int, Answer]) -> _ScoresByTerm:
    """Score the answers by each term, and fail the job if a judge is away."""
    scores: _ScoresByTerm = {}
    for term in terms:
        scores[term.name] = {}
        term_scores = grader.score(term, list(answers.values()))
        for call_pk, score in zip(answers, term_scores, strict=True):
            if score.retryable and score.error:
                raise UserError(f"“{term.name}” cannot be scored. {score.error}")
            if score.value is not None:
                scores[term.name][call_pk] = score.value
    return scores


def _values_of(calls: list[Call], scores_by_call: dict[int, float]) -> list[float]:
    return [scores_by_call[call.pk] for call in calls if call.pk in scores_by_call]


def _add_vetoes(
    comparison: LiveComparison,
    unit: Unit,
    calls: list[Call],
    scores: _ScoresByTerm,
    vetoes: list[Term],
) -> None:
    """Show the guardrails the share of the unit's calls that trip each veto."""
    for term in vetoes:
        if values := _values_of(calls, scores[term.name]):
            share_tripped = fmean(value < PASS_MARK for value in values)
            comparison.guardrails.add_veto(unit.arm, term.name, share_tripped)
    comparison.vetoes_graded += 1


def _add_audit_value(
    comparison: LiveComparison,
    unit: Unit,
    calls: list[Call],
    scores: _ScoresByTerm,
    audits: list[Term],
) -> None:
    """Give the unit the mean over its calls.

    A call that the candidate failed counts as 0, and every other as the audit terms' weighted mean.
    """
    term_means = []
    weights = []
    for term in audits:
        if values := _values_of(calls, scores[term.name]):
            term_means.append(fmean(values))
            weights.append(term.weight)

    call_values = [0.0 for call in calls if call.fell_back]
    if term_means:
        other_calls = len(calls) - len(call_values)
        call_values += [fmean(term_means, weights)] * other_calls
    if call_values:
        unit.value = fmean(call_values)
        comparison.add_value(unit.arm, unit.value, rated=bool(term_means))
