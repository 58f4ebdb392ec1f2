"""Reports, rubrics and checks that hold a copy of a trace's text."""

from collections.abc import Iterator, Set
from typing import Any

from django.db.models import QuerySet

from webapp.projects.models import Project
from webapp.releases.models import Announcement
from webapp.training.models import StepGroups

DELETED = "[deleted]"
_NOT_THEIR_WORDS = {"trace_id", "role", "label", "said", "was", "cheat", "ending"}


def _holders(project: Project) -> list[tuple["QuerySet[Any]", str]]:
    inspections = (project.trials.all(), project.probes.all(), project.suitechecks.all())
    return [
        (project.rubric_versions.all(), "terms"),
        (project.calibrations.all(), "figures"),
        (project.runs.all(), "alarm"),
        (project.prompttrials.all(), "findings"),
        (project.releases.all(), "offline"),
        (StepGroups.objects.filter(run__project=project), "groups"),
        (Announcement.objects.filter(release__project=project), "event"),
        *((rows, field) for rows in inspections for field in ("terms", "findings")),
    ]


def _ids_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and isinstance(value.get("trace_id"), str):
        yield value["trace_id"]
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _ids_in(item)


def copied_ids(project: Project) -> set[str]:
    found = set[str]()
    for rows, field in _holders(project):
        for value in rows.values_list(field, flat=True).iterator(20):
            found.update(_ids_in(value))
    for whole in (project.pins, project.hacks, project.rollout_groups, project.synthetic_tasks):
        found.update(whole.values_list("trace_id", flat=True))
    return found


def _scrubbed(value: Any, gone: Set[str], theirs: bool = False) -> Any:
    """Figures and positions stay, so that reports still add up."""
    if isinstance(value, list):
        return [_scrubbed(item, gone, theirs) for item in value]
    if not isinstance(value, dict):
        return DELETED if theirs and value and isinstance(value, str) else value
    theirs |= isinstance(value.get("trace_id"), str) and value["trace_id"] in gone
    if value.get("kind") == "judge" and value.get("examples"):
        return value | {
            "examples": [
                example for example in value["examples"] if example["trace_id"] not in gone
            ]
        }
    return {
        name: item if name in _NOT_THEIR_WORDS else _scrubbed(item, gone, theirs)
        for name, item in value.items()
    }


def remove_copies(project: Project, gone: Set[str]) -> int:
    """Counts the pinned cases and confirmed hacks that went."""
    for rows, field in _holders(project):
        for pk in list(rows.values_list("pk", flat=True)):
            for value in rows.filter(pk=pk).values_list(field, flat=True):
                if (scrubbed := _scrubbed(value, gone)) != value:
                    rows.filter(pk=pk).update(**{field: scrubbed})
    for made in (project.rollout_groups, project.synthetic_tasks):
        made.filter(trace_id__in=gone).delete()
    hacks = set(project.hacks.filter(trace_id__in=gone).values_list("pk", flat=True))
    for check in project.suitechecks.exclude(findings={}) if hacks else ():
        cases = [case for case in check.findings["cases"] if case["id"] not in hacks]
        check.findings = {"cases": cases, "stopped": sum(case["stopped"] for case in cases)}
        check.save(update_fields=["findings"])
    return sum(it.filter(trace_id__in=gone).delete()[0] for it in (project.pins, project.hacks))


def blank_probe_examples(project: Project) -> None:
    """A cheat can be made from any trace's reply."""
    for probe in project.probes.exclude(findings={}):
        for pair in probe.by_cheat:
            for finding in pair:
                finding["example"] = ""
        probe.save(update_fields=["findings"])
