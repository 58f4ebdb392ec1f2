"""Scores a rule's traces, and flags them as the source `judge`."""

import time
import uuid
from dataclasses import dataclass, replace
from itertools import islice

from django.db import transaction

from learning.errors import UserError
from learning.formats.native import LabelRecord
from learning.rewards.grader import Grader
from learning.rewards.terms import LearnedTerm
from learning.types import Answer, Message, Prompt, Reply, Task, digest
from learning.types.json_values import storable_text
from webapp.core.jobs import State
from webapp.datasets.gathering import GatherOptions, gather
from webapp.evals.actions import unseen_traces
from webapp.evals.alerts import check_for_a_drop
from webapp.evals.models import Round, Rule
from webapp.rubrics.assessing import Assessment, assess_turns, grade_turns, recorded_answers
from webapp.rubrics.grading import build_grader
from webapp.traces.filters import TraceFilter
from webapp.traces.labels import add_label, withdraw_label
from webapp.traces.models import Split, Trace
from webapp.traces.search import matching_among, matching_pks

_BATCH_SIZE = 50
_REFIT_SECONDS = 600
_HASH_DIGITS = 8


@dataclass(frozen=True)
class _FittedGrader:
    grader: Grader
    fitted_at: float


# Fitting the learned term takes seconds, and a busy rule has a round every few.
_fitted_by_rule: dict[int, _FittedGrader] = {}


def run_round(job: Round) -> None:
    """Score all that a rule has not seen. Batches of new traffic and of the back-fill alternate."""
    trace_filter = TraceFilter.model_validate(job.rule.filter)
    while job.update_if_held():
        rule = Rule.objects.get(pk=job.rule_id)
        had_new_traffic = _score_new_batch(rule, trace_filter)
        if rule.backfill_below:
            _score_backfill_batch(rule, trace_filter, below=rule.backfill_below)
        elif not had_new_traffic:
            job.end(State.DONE)


def _score_new_batch(rule: Rule, trace_filter: TraceFilter) -> bool:
    """Score the next batch of new or changed traces, and say whether there was one."""
    batch = list(unseen_traces(rule).values_list("changed_at", "pk")[:_BATCH_SIZE])
    if not batch:
        return False
    trace_pks = [pk for _, pk in batch]
    _score_traces(rule, matching_among(rule.project, trace_filter, trace_pks))

    last_changed_at, last_pk = batch[-1]
    Rule.objects.filter(pk=rule.pk).update(seen_until=last_changed_at, seen_trace=last_pk)
    check_for_a_drop(rule=rule)
    return True


def _score_backfill_batch(rule: Rule, trace_filter: TraceFilter, below: int) -> None:
    trace_pks = list(islice(matching_pks(rule.project, trace_filter, below), _BATCH_SIZE))
    _score_traces(rule, trace_pks)
    # An admin may have paused or restarted the back-fill meanwhile.
    unchanged_rule = Rule.objects.filter(pk=rule.pk, backfill_below=below)
    unchanged_rule.update(backfill_below=trace_pks[-1] if trace_pks else None)


def _score_traces(rule: Rule, trace_pks: list[int]) -> None:
    """Grade the traces and store the verdicts. Raise `UserError` if the judge is away."""
    traces = _traces_to_score(rule, trace_pks)
    if not traces:
        return
    grader = _build_rule_grader(rule)
    earlier_failures = rule.evaluations.filter(trace__in=traces).exclude(error="")
    failed_before = set(earlier_failures.values_list("trace", flat=True))

    retryable_errors = {}
    graded = grade_turns(grader, [recorded_answers(trace) for trace in traces])
    for trace, grades in zip(traces, graded, strict=True):
        assessment = assess_turns((turn, grade.overall) for turn, grade in grades.items())
        _store_evaluation(rule=rule, trace=trace, assessment=assessment)
        if assessment.score.retryable:
            retryable_errors[trace.pk] = assessment.score.error
    if not retryable_errors:
        return

    # If the same traces fail again while the judge is up, the fault lies with them, and they must
    # not hold up those behind them.
    if failed_before.issuperset(retryable_errors) and _judge_is_up(grader):
        return
    # The round stops before its cursor moves, so these traces are tried again.
    raise UserError(next(iter(retryable_errors.values())))


def _traces_to_score(rule: Rule, trace_pks: list[int]) -> list[Trace]:
    """Return those in the rule's sample that have not been scored at their present length."""
    sampled = [pk for pk in trace_pks if _is_sampled(rule, pk)]
    evaluations = rule.evaluations.filter(trace__in=sampled, error="")
    scored_lengths = dict(evaluations.values_list("trace", "length"))
    traces = rule.project.traces.filter(pk__in=sampled, incomplete=False)
    return [trace for trace in traces if scored_lengths.get(trace.pk) != len(trace.messages)]


def _is_sampled(rule: Rule, trace_pk: int) -> bool:
    position = int(digest([rule.pk, trace_pk])[:_HASH_DIGITS], 16)
    return bool(position < rule.sample_percent / 100 * 16**_HASH_DIGITS)


def _build_rule_grader(rule: Rule) -> Grader:
    rubric = rule.rubric_version.rubric
    reward_model = None
    if any(isinstance(term, LearnedTerm) for term in rubric.terms):
        reward_model = _recently_fitted_grader(rule).reward_model
    grader = build_grader(rule.project, rubric, fitted_on=[])
    return replace(grader, reward_model=reward_model)


def _recently_fitted_grader(rule: Rule) -> Grader:
    """Return a grader whose learned term is fitted on the labels that no judge gave."""
    cached = _fitted_by_rule.get(rule.pk)
    if cached and time.monotonic() - cached.fitted_at <= _REFIT_SECONDS:
        return cached.grader

    project = rule.project
    rubric = rule.rubric_version.rubric
    learned_terms = [term for term in rubric.terms if isinstance(term, LearnedTerm)]
    sources = set(project.preferences.training_sources) - {"judge"}
    tasks = gather(project, Split.TRAIN, GatherOptions(sources=sources, branches=True)).tasks
    grader = build_grader(project, rubric, terms=learned_terms, fitted_on=tasks)
    _fitted_by_rule[rule.pk] = _FittedGrader(grader, time.monotonic())
    return grader


def _judge_is_up(grader: Grader) -> bool:
    """Have a trivial reply graded. Its prompt is unique, so that no cache answers."""
    message: Message = {"role": "user", "content": f"Say hello. ({uuid.uuid4()})"}
    answer = Answer(Task("", Prompt.of([message])), Reply("Hello."))
    [grade] = grader.grade([answer], ranked=False)
    return not grade.overall.retryable


@transaction.atomic
def _store_evaluation(*, rule: Rule, trace: Trace, assessment: Assessment) -> None:
    """Replace the rule's earlier label, score and evaluation of a trace."""
    rule.project.lock()
    if not rule.project.traces.filter(pk=trace.pk).exists():
        return
    earlier = rule.evaluations.filter(trace=trace).first()
    if earlier and earlier.label:
        withdraw_label(label=earlier.label)
    trace.scores.filter(name=rule.score_name).delete()

    score = assessment.score
    verdict = ""
    label = None
    if score.value is not None:
        verdict = "good" if assessment.first_wrong is None else "bad"
        record = LabelRecord.model_validate(
            {
                "id": uuid.uuid4().hex,
                "source": "judge",
                "author": f"rule {rule.name}",
                "verdict": verdict,
                "turn": assessment.first_wrong,
                "note": storable_text(score.reason),
            },
        )
        label = add_label(trace=trace, record=record)
        trace.scores.create(project=rule.project, name=rule.score_name, value=score.value)

    rule.evaluations.update_or_create(
        trace=trace,
        defaults={
            "length": len(trace.messages),
            "timestamp": trace.timestamp,
            "model": trace.model,
            "verdict": verdict,
            "error": storable_text(score.error),
            "label": label,
        },
    )
