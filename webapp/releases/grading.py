"""Scores units' replies with the veto terms and, where they are the metric, the audit terms."""

from statistics import fmean

from learning.errors import UserError
from learning.rewards.grader import PASS_MARK
from learning.rewards.terms import Term
from learning.types import Answer
from webapp.core.jobs import State
from webapp.releases import units
from webapp.releases.evidence import Evidence
from webapp.releases.models import Grading, Release, Unit
from webapp.rubrics.assessing import answers_in
from webapp.rubrics.grading import build_grader
from webapp.traces.models import Call

_AT_ONCE = 50
_CALLS_A_UNIT = 3


def audits_for(release: Release) -> list[Term]:
    """The terms that neither the challenger nor its ancestors trained on."""
    adapter = release.challenger.adapter
    numbers = [it.rubric_version for it in adapter.lineage()] if adapter else []
    numbers += release.challenger.optimised_for
    trained_with = release.project.rubric_versions.filter(number__in=numbers)
    return release.rubric_version.rubric.independent_audits([it.rubric for it in trained_with])


def grade(job: Grading) -> None:
    experiment = job.experiment
    release = job.experiment.release
    vetoes = units.live_vetoes(release)
    audits = audits_for(release) if release.rule.live_metric == "audit" else []
    terms = list({term.name: term for term in (*vetoes, *audits)}.values())
    grader = build_grader(release.project, release.rubric_version.rubric, terms=terms, fitted_on=[])
    while experiment.active and (due := list(units.to_grade(experiment)[:_AT_ONCE])):
        calls = units.calls_by_unit(experiment, due, units.graded_period(release))
        chosen = {key: _spread(own) for key, own in calls.items()}
        answers = _answers(release, [call for own in chosen.values() for call in own])
        scores = {}
        for term in terms:
            column = grader.score(term, [*answers.values()])
            if stuck := next((it.error for it in column if it.retryable), ""):
                raise UserError(f"“{term.name}” cannot be scored. {stuck}")
            scores[term.name] = {pk: it.value for pk, it in zip(answers, column, strict=True)}
        with units.adding_to(experiment) as evidence:
            if not job.update_if_held():
                return
            for unit in due:
                _add(evidence, unit, chosen.get(unit.key, []), scores, vetoes, audits)
            Unit.objects.bulk_update(due, ["to_grade", "value"] if audits else ["to_grade"])
    job.end(State.DONE)


def _add(
    evidence: Evidence,
    unit: Unit,
    calls: list[Call],
    scores: dict[str, dict[int, float | None]],
    vetoes: list[Term],
    audits: list[Term],
) -> None:
    known = {
        name: [it for call in calls if (it := by_call.get(call.pk)) is not None]
        for name, by_call in scores.items()
    }
    for term in vetoes:
        if known[term.name]:
            tripped = fmean(it < PASS_MARK for it in known[term.name])
            evidence.add_veto(unit.arm, term.name, tripped)
    evidence.vetoes_graded += 1
    values = [0.0 for call in calls if call.fell_back and audits]
    if scored := [term for term in audits if known[term.name]]:
        mean = fmean([fmean(known[it.name]) for it in scored], [it.weight for it in scored])
        values += [mean] * (len(calls) - len(values))
    if values:
        unit.value = fmean(values)
        evidence.add_value(unit.arm, unit.value, rated=bool(scored))
    unit.to_grade = False


def _spread(calls: list[Call]) -> list[Call]:
    """The first, the last, and one between."""
    last = len(calls) - 1
    return [
        calls[n] for n in sorted({last * k // (_CALLS_A_UNIT - 1) for k in range(_CALLS_A_UNIT)})
    ]


def _answers(release: Release, calls: list[Call]) -> dict[int, Answer]:
    answered = [call for call in calls if not (call.error or call.fell_back)]
    traces = release.project.traces.filter(pk__in=[call.trace_id for call in answered])
    turns = {trace.pk: answers_in(trace) for trace in traces}
    found = {call.pk: turns.get(call.trace_id, {}).get(call.turn) for call in answered}
    return {pk: answer for pk, answer in found.items() if answer}
