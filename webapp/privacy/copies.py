"""Finds and erases the copies of a trace's text in reports, rubrics and checks."""

from collections.abc import Iterator, Set
from typing import Any, NamedTuple

from django.db.models import QuerySet
from pydantic import TypeAdapter

from learning.rewards.terms import JudgeTerm, Rubric
from learning.training.records import GroupRecord
from learning.types.records import excerpted_trace_ids, without_customer_text
from webapp.projects.models import Project
from webapp.prompts.findings import PromptTrialFindings
from webapp.releases.evidence import OfflineEvidence
from webapp.rubrics.findings import ProbeFindings, SuiteFindings, TrialFindings
from webapp.training.models import StepGroups
from webapp.training.records import StoredAlarm


class _Report(NamedTuple):
    """A JSON field whose records hold excerpts of traces."""

    rows: "QuerySet[Any]"
    field: str
    record_type: Any


def _reports(project: Project) -> list[_Report]:
    step_groups = StepGroups.objects.filter(run__project=project)
    return [
        _Report(project.runs.all(), "alarm", StoredAlarm),
        _Report(step_groups, "groups", list[GroupRecord]),
        _Report(project.releases.all(), "offline", OfflineEvidence),
        _Report(project.prompttrials.all(), "findings", PromptTrialFindings),
        _Report(project.trials.all(), "findings", TrialFindings),
        _Report(project.probes.all(), "findings", ProbeFindings),
    ]


def _rubrics(project: Project) -> list["QuerySet[Any]"]:
    """Return the rows whose `terms` are a rubric, in which a judge's examples copy traces."""
    return [
        project.rubric_versions.all(),
        project.trials.all(),
        project.probes.all(),
        project.suitechecks.all(),
    ]


def _stored_values(rows: "QuerySet[Any]", field: str) -> Iterator[tuple[int, Any]]:
    """Yield each row's key and value, one at a time, since a value may be large.

    The value is empty until its job has ended, and is then left out.
    """
    for pk in list(rows.values_list("pk", flat=True)):
        value = rows.filter(pk=pk).values_list(field, flat=True).first()
        if value:
            yield pk, value


def copied_ids(project: Project) -> set[str]:
    """Return the id of every trace of which some text is copied."""
    trace_ids: set[str] = set()
    for report in _reports(project):
        adapter = TypeAdapter(report.record_type)
        for _, stored in _stored_values(report.rows, report.field):
            trace_ids.update(excerpted_trace_ids(adapter.validate_python(stored)))

    for rows in _rubrics(project):
        for _, terms in _stored_values(rows, "terms"):
            for term in Rubric(terms=terms).terms:
                if isinstance(term, JudgeTerm) and term.examples:
                    trace_ids.update(example.trace_id for example in term.examples)

    for table in (project.pins, project.hacks, project.rollout_groups, project.synthetic_tasks):
        trace_ids.update(table.values_list("trace_id", flat=True))
    return trace_ids


def remove_copies(project: Project, trace_ids: Set[str]) -> int:
    """Erase the copies of these traces, and return how many pins and confirmed hacks went."""
    for report in _reports(project):
        _blank_excerpts(report, trace_ids)
    for rows in _rubrics(project):
        _remove_judge_examples(rows, trace_ids)
    _remove_hacks_from_suite_checks(project, trace_ids)

    project.rollout_groups.filter(trace_id__in=trace_ids).delete()
    project.synthetic_tasks.filter(trace_id__in=trace_ids).delete()
    pins_deleted, _ = project.pins.filter(trace_id__in=trace_ids).delete()
    hacks_deleted, _ = project.hacks.filter(trace_id__in=trace_ids).delete()
    return pins_deleted + hacks_deleted


def _blank_excerpts(report: _Report, trace_ids: Set[str]) -> None:
    adapter = TypeAdapter(report.record_type)
    for pk, stored in _stored_values(report.rows, report.field):
        record = adapter.validate_python(stored)
        if trace_ids.isdisjoint(excerpted_trace_ids(record)):
            continue
        erased = without_customer_text(record, trace_ids)
        value = adapter.dump_python(erased, mode="json", exclude_unset=True)
        report.rows.filter(pk=pk).update(**{report.field: value})


def _remove_judge_examples(rows: "QuerySet[Any]", trace_ids: Set[str]) -> None:
    """Remove the examples whole, since a blanked one would mislead the judge."""
    for pk, stored_terms in _stored_values(rows, "terms"):
        changed = False
        for position, term in enumerate(Rubric(terms=stored_terms).terms):
            if not isinstance(term, JudgeTerm) or not term.examples:
                continue
            kept = [example for example in term.examples if example.trace_id not in trace_ids]
            if len(kept) < len(term.examples):
                stored_terms[position]["examples"] = [example.model_dump() for example in kept]
                changed = True
        if changed:
            rows.filter(pk=pk).update(terms=stored_terms)


def _remove_hacks_from_suite_checks(project: Project, trace_ids: Set[str]) -> None:
    hack_pks = set(project.hacks.filter(trace_id__in=trace_ids).values_list("pk", flat=True))
    if not hack_pks:
        return
    for check in project.suitechecks.all():
        if findings := check.result:
            cases = [case for case in findings.cases if case.id not in hack_pks]
            check.findings = SuiteFindings.of(cases).as_json()
            check.save(update_fields=["findings"])


def blank_probe_examples(project: Project) -> None:
    """Blank the example of every cheat, since a cheat can be made from any trace's reply."""
    for probe in project.probes.all():
        if findings := probe.result:
            for result in findings.labelled + findings.unlabelled:
                result.example = ""
            probe.findings = findings.as_json()
            probe.save(update_fields=["findings"])
