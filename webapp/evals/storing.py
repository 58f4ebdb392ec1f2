"""Stores what a rule made of a batch of traces: its labels, scores and evaluations."""

import uuid
from collections import defaultdict

from learning.formats.native import LabelRecord
from learning.rewards.score import PASS_MARK
from learning.types.json_values import storable_text
from webapp.evals.models import Evaluation, Rule
from webapp.evals.outcomes import Flag, Outcome
from webapp.traces import database
from webapp.traces.claims import claim_traces, write_with_claims
from webapp.traces.labels import add_new_labels
from webapp.traces.models import Label, Score, Source, Trace, Verdict


def store_outcomes(*, rule: Rule, outcomes: dict[Trace, Outcome]) -> None:
    """Replace the rule's earlier results for these traces, in one transaction."""

    def write() -> None:
        trace_pks = [trace.pk for trace in outcomes]
        claim_traces(trace_pks)
        # A trace may have been deleted while it was being judged.
        still_stored = set(Trace.objects.filter(pk__in=trace_pks).values_list("pk", flat=True))
        remaining = {trace: outcomes[trace] for trace in outcomes if trace.pk in still_stored}

        _replace_labels(rule, remaining)
        _replace_scores(rule, remaining)
        _replace_evaluations(rule, remaining)

    write_with_claims(rule.project, write)


def _replace_scores(rule: Rule, outcomes: dict[Trace, Outcome]) -> None:
    Score.objects.filter(trace__in=outcomes, name=rule.score_name).delete()
    rows = [
        {
            "project_id": rule.project_id,
            "trace_id": trace.pk,
            "name": rule.score_name,
            "value": outcome.score.value,
        }
        for trace, outcome in outcomes.items()
        if outcome.score.value is not None
    ]
    database.insert(Score, rows)


def _replace_evaluations(rule: Rule, outcomes: dict[Trace, Outcome]) -> None:
    rule.evaluations.filter(trace__in=outcomes).delete()
    rows = [
        {
            "rule_id": rule.pk,
            "trace_id": trace.pk,
            "length": len(trace.messages),
            "timestamp": trace.timestamp,
            "model": trace.model,
            "verdict": _verdict_of(outcome.score.value),
            "error": storable_text(outcome.score.error),
        }
        for trace, outcome in outcomes.items()
    ]
    database.insert(Evaluation, rows)


def _verdict_of(value: float | None) -> str:
    if value is None:
        return ""
    return Verdict.GOOD.value if value >= PASS_MARK else Verdict.BAD.value


def _replace_labels(rule: Rule, outcomes: dict[Trace, Outcome]) -> None:
    """Give each trace its flags in place of the rule's earlier ones."""
    by_judges = defaultdict[int | None, list[Label]](list)
    for label in Label.objects.filter(trace__in=outcomes, source=Source.JUDGE):
        by_judges[label.trace_id].append(label)

    new_labels: list[tuple[Trace, LabelRecord]] = []
    outdated_pks: list[int] = []
    for trace, outcome in outcomes.items():
        new_flags, outdated = _compare(rule, outcome.flags, by_judges[trace.pk])
        new_labels += [(trace, _as_record(rule, flag)) for flag in new_flags]
        outdated_pks += [label.pk for label in outdated]

    add_new_labels(project=rule.project, labels=new_labels)
    Label.objects.filter(pk__in=outdated_pks).update(withdrawn=True)


def _compare(
    rule: Rule, flags: list[Flag], by_judges: list[Label]
) -> tuple[list[Flag], list[Label]]:
    """Return the flags that a trace lacks, and the rule's labels on it that no flag repeats."""
    outdated = [label for label in by_judges if label.author == rule.author]
    faulted_by_others = {
        label.turn
        for label in by_judges
        if label.author != rule.author and label.verdict == Verdict.BAD and label.turn is not None
    }

    new_flags = []
    for flag in flags:
        # A user's thanks must not overrule a judge that found a fault which the user cannot see.
        if flag.verdict == Verdict.GOOD and flag.turn in faulted_by_others:
            continue
        label = next((label for label in outdated if _still_holds(label, flag)), None)
        if label:
            outdated.remove(label)
        else:
            new_flags.append(flag)
    return new_flags, outdated


def _still_holds(label: Label, flag: Flag) -> bool:
    """Say whether a label on a turn is this flag. One on the whole ends at an earlier turn."""
    if flag.turn is None:
        return False
    said = (label.turn, label.verdict, label.reason, label.note)
    return said == (flag.turn, flag.verdict, flag.reason, storable_text(flag.note))


def _as_record(rule: Rule, flag: Flag) -> LabelRecord:
    fields = {
        "id": uuid.uuid4().hex,
        "source": "judge",
        "author": rule.author,
        "verdict": flag.verdict.value,
        "turn": flag.turn,
        "note": storable_text(flag.note),
        "reason": flag.reason,
    }
    return LabelRecord.model_validate(fields)
