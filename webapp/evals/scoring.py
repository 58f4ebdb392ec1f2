"""Scores a rule's traces, and flags them as the source `judge`."""

import time
import uuid
from dataclasses import replace
from itertools import islice

from django.db import transaction

from learning.errors import UserError
from learning.formats.native import LabelRecord
from learning.rewards.grader import Grader
from learning.rewards.terms import LearnedTerm
from learning.types import Answer, Prompt, Reply, Task, digest
from learning.types.json_values import storable_text
from webapp.core.jobs import State
from webapp.datasets.gathering import GatherOptions, gather
from webapp.evals.actions import unseen
from webapp.evals.alerts import check_for_a_drop
from webapp.evals.models import Round, Rule
from webapp.rubrics.assessing import Assessment, answers_in, grade_turns, verdict_on
from webapp.rubrics.grading import build_grader
from webapp.traces.filters import TraceFilter
from webapp.traces.labels import add_label, withdraw_label
from webapp.traces.models import Split, Trace
from webapp.traces.search import among, matching

_AT_ONCE = 50
_REFIT_SECONDS = 600
# Fitting the learned term takes seconds, and a busy rule has a round every few.
_graders: dict[int, tuple[float, Grader]] = {}


def run_round(job: Round) -> None:
    """New traffic and the back-fill take turns."""
    wanted = TraceFilter.model_validate(job.rule.filter)
    while job.update_if_held():
        rule = Rule.objects.get(pk=job.rule_id)
        row = Rule.objects.filter(pk=rule.pk)
        if fresh := list(unseen(rule).values_list("changed_at", "pk")[:_AT_ONCE]):
            _score(rule, among(rule.project, wanted, [pk for _, pk in fresh]))
            row.update(seen_until=fresh[-1][0], seen_trace=fresh[-1][1])
            check_for_a_drop(rule=rule)
        if rule.backfill_below:
            old = list(islice(matching(rule.project, wanted, rule.backfill_below), _AT_ONCE))
            _score(rule, old)
            same = row.filter(backfill_below=rule.backfill_below)
            same.update(backfill_below=old[-1] if old else None)
        elif not fresh:
            job.end(State.DONE)


def _grader(rule: Rule) -> Grader:
    project = rule.project
    rubric = rule.rubric_version.rubric
    learned = [term for term in rubric.terms if isinstance(term, LearnedTerm)]
    fitted_at, fitted = _graders.get(rule.pk, (0.0, None))
    if learned and (fitted is None or time.monotonic() - fitted_at > _REFIT_SECONDS):
        sources = set(project.preferences.training_sources) - {"judge"}
        tasks = gather(project, Split.TRAIN, GatherOptions(sources=sources, branches=True)).tasks
        fitted = build_grader(project, rubric, terms=learned, fitted_on=tasks)
        _graders[rule.pk] = (time.monotonic(), fitted)
    grader = build_grader(project, rubric, fitted_on=[])
    reward_model = fitted.reward_model if learned and fitted else None
    return replace(grader, reward_model=reward_model)


def _score(rule: Rule, pks: list[int]) -> None:
    sampled = [
        pk for pk in pks if int(digest([rule.pk, pk])[:8], 16) < rule.sample_percent / 100 * 16**8
    ]
    done = dict(rule.evaluations.filter(trace__in=sampled, error="").values_list("trace", "length"))
    traces = rule.project.traces.filter(pk__in=sampled, incomplete=False)
    due = [trace for trace in traces if done.get(trace.pk) != len(trace.messages)]
    if not due:
        return
    grader = _grader(rule)
    tried = set(
        rule.evaluations.filter(trace__in=due).exclude(error="").values_list("trace", flat=True)
    )
    graded = grade_turns(grader, [answers_in(trace) for trace in due])
    verdicts = [verdict_on((turn, it.overall) for turn, it in turns.items()) for turns in graded]
    for trace, verdict in zip(due, verdicts, strict=True):
        _record(rule=rule, trace=trace, verdict=verdict)
    stuck = {
        trace.pk: it.score.error
        for trace, it in zip(due, verdicts, strict=True)
        if it.score.retryable
    }
    if stuck and not (stuck.keys() <= tried and _is_up(grader)):
        # The round stops before its cursor moves, so these traces are tried again.
        raise UserError(next(iter(stuck.values())))


def _is_up(grader: Grader) -> bool:
    """If it is, the fault lies with the traces, which must not hold up those behind them."""
    task = Task("", Prompt.of([{"role": "user", "content": f"Say hello. ({uuid.uuid4()})"}]))
    return not grader.grade([Answer(task, Reply("Hello."))], ranked=False)[0].overall.retryable


@transaction.atomic
def _record(*, rule: Rule, trace: Trace, verdict: Assessment) -> None:
    rule.project.lock()
    if not rule.project.traces.filter(pk=trace.pk).exists():
        return
    score = verdict.score
    word = ""
    label = None
    if (earlier := rule.evaluations.filter(trace=trace).first()) and earlier.label:
        withdraw_label(label=earlier.label)
    trace.scores.filter(name=rule.score_name).delete()
    if score.value is not None:
        word = "good" if verdict.first_wrong is None else "bad"
        said = {"verdict": word, "turn": verdict.first_wrong, "note": storable_text(score.reason)}
        by = {"id": uuid.uuid4().hex, "source": "judge", "author": f"rule {rule.name}"}
        label = add_label(trace=trace, record=LabelRecord.model_validate(said | by))
        trace.scores.create(project=rule.project, name=rule.score_name, value=score.value)
    facts = {"length": len(trace.messages), "timestamp": trace.timestamp, "model": trace.model}
    facts |= {"verdict": word, "error": storable_text(score.error), "label": label}
    rule.evaluations.update_or_create(trace=trace, defaults=facts)
