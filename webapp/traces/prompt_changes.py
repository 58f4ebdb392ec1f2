"""Notices that the system prompt or the tools have changed since some labels were made.

A trace's `prompt_version` is a hash of its system prompt and tools. Versions that differ only in
what was filled into the prompt, such as a date, belong to one family.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from django.db.models import Count, Max

from webapp.projects.models import Project
from webapp.traces.models import Split, Trace

_RECENT_TRACES = 50
_MIN_TRACES_WITH_NEW_PROMPT = 5
_MAX_VERSIONS = 2000
_MAX_CHANGES = 10
_MAX_CACHED_FAMILIES = 100_000

# A version is a hash of the prompt and tools, so its family never changes.
_families_by_version: dict[str, str] = {}


@dataclass
class PromptChange:
    """A prompt that has labels, and the prompt that has taken its place."""

    old: Trace
    """The latest labelled trace that has the old prompt."""
    new: Trace
    """A recent trace that has the new prompt."""
    labels: int
    """How many labels were made under the old prompt."""

    @property
    def family(self) -> str:
        return self.old.conversation.prompt_family

    @property
    def texts(self) -> tuple[list[str], list[str]]:
        """Return the lines of the old prompt and those of the new, each with its tools."""
        return _prompt_lines(self.old), _prompt_lines(self.new)


class LabelledVersion(NamedTuple):
    """A prompt version whose traces have labels."""

    family: str
    version: str
    latest_trace_pk: int
    label_count: int


def _prompt_lines(trace: Trace) -> list[str]:
    parts = list(trace.conversation.system_prompts)
    parts += [json.dumps(tool, sort_keys=True) for tool in trace.tools]
    return "\n".join(parts).splitlines()


def _family_of(version: str, trace_pk: int) -> str:
    """Return a version's family, which is read from this trace unless it is cached."""
    if len(_families_by_version) > _MAX_CACHED_FAMILIES:
        _families_by_version.clear()
    family = _families_by_version.get(version)
    if family is None:
        trace = Trace.objects.filter(pk=trace_pk).first()
        family = trace.conversation.prompt_family if trace else ""
        _families_by_version[version] = family
    return family


def labelled_versions(project: Project, limit: int | None = None) -> Iterator[LabelledVersion]:
    """Yield the prompt versions that have labels, the one with the newest trace first."""
    labels = project.labels.filter(evidence=False).exclude(trace=None)
    by_version = labels.values("trace__prompt_version")
    rows = by_version.annotate(latest=Max("trace"), count=Count("pk")).order_by("-latest")
    for row in rows[:limit]:
        version = row["trace__prompt_version"]
        yield LabelledVersion(
            family=_family_of(version, row["latest"]),
            version=version,
            latest_trace_pk=row["latest"],
            label_count=row["count"],
        )


def find_prompt_changes(project: Project) -> list[PromptChange]:
    """Return the labelled prompts that recent traffic has left, the most labelled first.

    There are none until one prompt has at least half of that traffic.
    """
    recent = project.traces.order_by("-pk").values_list("pk", "prompt_version")[:_RECENT_TRACES]
    recent_families = {pk: _family_of(version, pk) for pk, version in recent}
    if not recent_families:
        return []
    trace_counts = Counter(recent_families.values())
    [(current_family, trace_count)] = trace_counts.most_common(1)
    if trace_count < max(_MIN_TRACES_WITH_NEW_PROMPT, len(recent_families) / 2):
        return []

    # The example is from the training split, since its prompt may come to be trained on, with
    # whatever was filled in.
    current_pks = [pk for pk, family in recent_families.items() if family == current_family]
    examples = project.traces.filter(pk__in=current_pks, split=Split.TRAIN)
    new_trace = examples.order_by("pk").last()
    if new_trace is None:
        return []

    decisions = project.policy_decisions.filter(new=current_family)
    decided_families = set(decisions.values_list("old", flat=True))
    old_families = defaultdict[str, list[LabelledVersion]](list)
    for version in labelled_versions(project, _MAX_VERSIONS):
        if version.family not in trace_counts and version.family not in decided_families:
            old_families[version.family].append(version)

    changes = []
    most_labelled = sorted(old_families.values(), key=_label_count, reverse=True)
    for versions in most_labelled[:_MAX_CHANGES]:
        old_trace = project.traces.get(pk=versions[0].latest_trace_pk)
        # An import of old traffic is no change.
        if old_trace.timestamp <= new_trace.timestamp:
            changes.append(PromptChange(old_trace, new_trace, labels=_label_count(versions)))
    return changes


def _label_count(versions: list[LabelledVersion]) -> int:
    return sum(version.label_count for version in versions)
