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
    adapter: TypeAdapter[Any]


class _ReportRow(NamedTuple):
    """One stored report, and the traces that it copies from."""

    report: _Report
    pk: int
    trace_ids: set[str]


def _reports(project: Project) -> list[_Report]:
    step_groups = StepGroups.objects.filter(run__project=project)
    return [
        _Report(project.runs.all(), "alarm", TypeAdapter(StoredAlarm)),
        _Report(step_groups, "groups", TypeAdapter(list[GroupRecord])),
        _Report(project.releases.all(), "offline", TypeAdapter(OfflineEvidence)),
        _Report(project.prompttrials.all(), "findings", TypeAdapter(PromptTrialFindings)),
        _Report(project.trials.all(), "findings", TypeAdapter(TrialFindings)),
        _Report(project.probes.all(), "findings", TypeAdapter(ProbeFindings)),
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


class CopyIndex:
    """The traces of which a project holds copies, and the reports that hold each.

    Reports are large, so a removal opens only those that it will change.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self._report_rows = list(_report_rows(project))
        self._trace_ids = _ids_copied_outside_reports(project)
        for row in self._report_rows:
            self._trace_ids.update(row.trace_ids)

    def remove(self, trace_ids: Set[str]) -> int:
        """Erase the copies of these traces, and return how many pins and confirmed hacks went."""
        copied_ids = self._trace_ids.intersection(trace_ids)
        if not copied_ids:
            return 0

        project = self._project
        for row in self._report_rows:
            if not copied_ids.isdisjoint(row.trace_ids):
                _blank_excerpts(row, copied_ids)
        for rows in _rubrics(project):
            _remove_judge_examples(rows, copied_ids)
        _remove_hacks_from_suite_checks(project, copied_ids)

        project.rollout_groups.filter(trace_id__in=copied_ids).delete()
        project.synthetic_tasks.filter(trace_id__in=copied_ids).delete()
        pins_deleted, _ = project.pins.filter(trace_id__in=copied_ids).delete()
        hacks_deleted, _ = project.hacks.filter(trace_id__in=copied_ids).delete()
        return pins_deleted + hacks_deleted


def _report_rows(project: Project) -> Iterator[_ReportRow]:
    for report in _reports(project):
        for pk, stored in _stored_values(report.rows, report.field):
            record = report.adapter.validate_python(stored)
            yield _ReportRow(report, pk, set(excerpted_trace_ids(record)))


def _ids_copied_outside_reports(project: Project) -> set[str]:
    trace_ids: set[str] = set()
    for rows in _rubrics(project):
        for _, terms in _stored_values(rows, "terms"):
            for term in Rubric(terms=terms).terms:
                if isinstance(term, JudgeTerm) and term.examples:
                    trace_ids.update(example.trace_id for example in term.examples)

    for table in (project.pins, project.hacks, project.rollout_groups, project.synthetic_tasks):
        trace_ids.update(table.values_list("trace_id", flat=True))
    return trace_ids


def _blank_excerpts(row: _ReportRow, trace_ids: Set[str]) -> None:
    """Rewrite a report from its present value, since it may have changed since it was indexed."""
    report = row.report
    one_row = report.rows.filter(pk=row.pk)
    for _, stored in _stored_values(one_row, report.field):
        erased = without_customer_text(report.adapter.validate_python(stored), trace_ids)
        value = report.adapter.dump_python(erased, mode="json", exclude_unset=True)
        one_row.update(**{report.field: value})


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
