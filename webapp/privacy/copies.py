"""Finds and erases the copies of a trace's text in reports and checks."""

from collections.abc import Set
from functools import partial
from typing import Any, NamedTuple

from django.db.models import QuerySet
from pydantic import TypeAdapter

from learning.training.records import GroupRecord
from learning.types.records import DELETED, excerpted_trace_ids, without_customer_text
from webapp.core.jobs import job_kinds
from webapp.privacy.mentions import Mentions
from webapp.privacy.short_writes import LARGE_ROWS_PER_WRITE, delete_rows, rewrite, update_rows
from webapp.projects.models import Project
from webapp.prompts.findings import PromptTrialFindings
from webapp.releases.evidence import OfflineEvidence
from webapp.releases.models import ShadowReply
from webapp.rubrics.findings import ProbeFindings, SuiteFindings, TrialFindings
from webapp.training.models import RunStep, StepGroups
from webapp.training.records import StoredAlarm


class _Report(NamedTuple):
    """A JSON field whose records hold excerpts of traces."""

    rows: "QuerySet[Any]"
    field: str
    adapter: TypeAdapter[Any]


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


def remove_copies(project: Project, trace_ids: Set[str]) -> int:
    """Erase the copies of these traces, and return how many pins and confirmed hacks went."""
    for report in _reports(project):
        blank = partial(_without_excerpts, report.adapter, trace_ids)
        rewrite(project, report.rows, report.field, blank)
    rewrite(project, project.probes.all(), "findings", _without_cheat_examples)

    # A provider's error may quote the request.
    failed_shadows = ShadowReply.objects.filter(release__project=project).exclude(error="")
    update_rows(project, _rows_about(failed_shadows, trace_ids, "reply_id"), error="")

    hacks = _rows_about(project.hacks.all(), trace_ids)
    if hack_pks := set(hacks.values_list("pk", flat=True)):
        rewrite(project, project.suitechecks.all(), "findings", partial(_without_hacks, hack_pks))

    for copies in (
        _rows_about(project.rollout_groups.all(), trace_ids),
        _rows_about(project.synthetic_tasks.all(), trace_ids),
        project.rollout_groups.filter(trace_id=""),
        # These replay tool results from any conversation.
        project.fidelity_checks.all(),
        project.playground_episodes.all(),
    ):
        delete_rows(project, copies, LARGE_ROWS_PER_WRITE)
    pins = _rows_about(project.pins.all(), trace_ids)
    return sum(delete_rows(project, checks, LARGE_ROWS_PER_WRITE) for checks in (pins, hacks))


def _rows_about(
    rows: "QuerySet[Any]", trace_ids: Set[str], field: str = "trace_id"
) -> "QuerySet[Any]":
    """Narrow the rows to those of these traces, whose ids may be too many for a query."""
    stored_ids = set(rows.values_list(field, flat=True))
    return rows.filter(**{f"{field}__in": stored_ids & trace_ids})


def _without_excerpts(adapter: TypeAdapter[Any], trace_ids: Set[str], stored: Any) -> Any:
    report = adapter.validate_python(stored)
    if trace_ids.isdisjoint(excerpted_trace_ids(report)):
        return stored
    erased = without_customer_text(report, trace_ids)
    return _without_ids(adapter.dump_python(erased, mode="json", exclude_unset=True), trace_ids)


def _without_ids(value: Any, trace_ids: Set[str]) -> Any:
    """Blank the traces' own ids in a stored report, since a sender may put anything in one."""
    if isinstance(value, list):
        return [_without_ids(item, trace_ids) for item in value]
    if not isinstance(value, dict):
        return value
    blanked = {key: _without_ids(item, trace_ids) for key, item in value.items()}
    if isinstance(value.get("trace_id"), str) and value["trace_id"] in trace_ids:
        blanked["trace_id"] = DELETED
    return blanked


def _without_hacks(hack_pks: Set[int], stored: Any) -> Any:
    cases = SuiteFindings.model_validate(stored).cases
    kept = [case for case in cases if case.id not in hack_pks]
    return stored if len(kept) == len(cases) else SuiteFindings.of(kept).as_json()


def _without_cheat_examples(stored: Any) -> Any:
    """Blank the example of every cheat, since a cheat can be made from any trace's reply."""
    findings = ProbeFindings.model_validate(stored)
    for result in findings.labelled + findings.unlabelled:
        result.example = ""
        # A judge's error may quote the cheat.
        result.error = ""
    return findings.as_json()


def blank_mentions(project: Project, mentions: Mentions) -> None:
    """Blank the user's id in reports and errors, where a model or a tool may have repeated it."""
    for report in _reports(project):
        rewrite(project, report.rows, report.field, mentions.blank)
    rewrite(project, RunStep.objects.filter(run__project=project), "figures", mentions.blank)
    rewrite(project, project.releases.all(), "reason", mentions.blank)
    for field in ("prompt", "app_prompt"):
        rewrite(project, project.prompttrials.all(), field, mentions.blank)
    for kind in job_kinds().values():
        if hasattr(kind, "project"):
            failed = kind._default_manager.filter(**{"project": project}).exclude(error="")
            rewrite(project, failed, "error", mentions.blank)
