"""Scores a rule's traces, and flags them as the source `judge`."""

import time
from itertools import islice

from learning.errors import UserError
from learning.types import digest
from webapp.core.jobs import State
from webapp.evals.actions import unseen_traces
from webapp.evals.alerts import check_for_a_drop
from webapp.evals.models import Round, Rule
from webapp.evals.next_message_scorer import NextMessageScorer
from webapp.evals.outcomes import Outcome, Scorer
from webapp.evals.rubric_scorer import RubricScorer
from webapp.evals.storing import store_outcomes
from webapp.traces.filters import TraceFilter
from webapp.traces.models import Trace
from webapp.traces.search import matching_among, matching_pks

_SMALLEST_BATCH = 50
_LARGEST_BATCH = 400
_QUICK_BATCH_SECONDS = 2
_HASH_DIGITS = 8


def run_round(job: Round) -> None:
    """Score all that a rule has not seen. Batches of new traffic and of the back-fill alternate."""
    trace_filter = TraceFilter.model_validate(job.rule.filter)
    size = _SMALLEST_BATCH
    while job.update_if_held():
        started = time.monotonic()
        rule = Rule.objects.get(pk=job.rule_id)
        had_new_traffic = _score_new_batch(rule, trace_filter, size)
        if rule.backfill_below:
            _score_backfill_batch(rule, trace_filter, size, below=rule.backfill_below)
        elif not had_new_traffic:
            job.end(State.DONE)
        size = next_batch_size(size, seconds=time.monotonic() - started)


def next_batch_size(size: int, *, seconds: float) -> int:
    """Return the size of the batch after one that had this size and took this long.

    A batch takes the same queries whatever its size, so a quick judge gets large ones. A slow judge
    gets small ones, so that its verdicts show soon and a paused rule stops soon.
    """
    if seconds < _QUICK_BATCH_SECONDS:
        return min(size * 2, _LARGEST_BATCH)
    return max(size // 2, _SMALLEST_BATCH)


def _score_new_batch(rule: Rule, trace_filter: TraceFilter, size: int) -> bool:
    """Score the next batch of new or changed traces, and say whether there was one."""
    batch = list(unseen_traces(rule).values_list("changed_at", "pk")[:size])
    if not batch:
        return False
    trace_pks = [pk for _, pk in batch]
    scored = _score_traces(rule, matching_among(rule.project, trace_filter, trace_pks))

    last_changed_at, last_pk = batch[-1]
    Rule.objects.filter(pk=rule.pk).update(seen_until=last_changed_at, seen_trace=last_pk)
    check_for_a_drop(rule=rule, new_verdicts=scored)
    return True


def _score_backfill_batch(rule: Rule, trace_filter: TraceFilter, size: int, below: int) -> None:
    trace_pks = list(islice(matching_pks(rule.project, trace_filter, below), size))
    _score_traces(rule, trace_pks)
    # An admin may have paused or restarted the back-fill meanwhile.
    unchanged_rule = Rule.objects.filter(pk=rule.pk, backfill_below=below)
    unchanged_rule.update(backfill_below=trace_pks[-1] if trace_pks else None)


def _score_traces(rule: Rule, trace_pks: list[int]) -> int:
    """Grade the traces, store the verdicts and count them.

    Raise `UserError` if the judge is away.
    """
    traces = _traces_to_score(rule, trace_pks)
    if not traces:
        return 0
    scorer = _scorer_for(rule)
    earlier_failures = rule.evaluations.filter(trace__in=traces).exclude(error="")
    failed_before = set(earlier_failures.values_list("trace", flat=True))

    outcomes = dict(zip(traces, scorer.score(traces), strict=True))
    _note_applied_terms(rule, list(outcomes.values()))
    store_outcomes(rule=rule, outcomes=outcomes)

    retryable_errors = {
        trace.pk: outcome.score.error
        for trace, outcome in outcomes.items()
        if outcome.score.retryable
    }
    if not retryable_errors:
        return len(traces)

    # If the same traces fail again while the judge is up, the fault lies with them, and they must
    # not hold up those behind them.
    if failed_before.issuperset(retryable_errors) and scorer.judge_is_up():
        return len(traces)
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


def _scorer_for(rule: Rule) -> Scorer:
    if rule.rubric_version is None:
        return NextMessageScorer(rule.project)
    return RubricScorer(rule.pk, rule.rubric_version)


def _note_applied_terms(rule: Rule, outcomes: list[Outcome]) -> None:
    names = set(rule.applied_terms).union(*(outcome.applied_terms for outcome in outcomes))
    if len(names) > len(rule.applied_terms):
        rule.applied_terms = sorted(names)
        Rule.objects.filter(pk=rule.pk).update(applied_terms=rule.applied_terms)
