"""Notices that the system prompt or tools have changed under older labels."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from django.db.models import Count, Max

from webapp.projects.models import Project
from webapp.traces.models import Split, Trace

_RECENT = 50
_FEWEST = 5
_MOST_VERSIONS = 2000
_REMEMBERED = 100_000
# A version is a hash of the prompt and tools, so its family never changes.
_families: dict[str, str] = {}


@dataclass
class Change:
    old: Trace
    new: Trace
    labels: int

    @property
    def family(self) -> str:
        return self.old.conversation.prompt_family

    @property
    def texts(self) -> tuple[list[str], list[str]]:
        """The old and the new, line by line."""
        old, new = (
            "\n".join(
                [*it.conversation.rules, *(json.dumps(tool, sort_keys=True) for tool in it.tools)]
            )
            for it in (self.old, self.new)
        )
        return old.splitlines(), new.splitlines()


def _family(version: str, trace: int) -> str:
    if len(_families) > _REMEMBERED:
        _families.clear()
    if (family := _families.get(version)) is None:
        found = Trace.objects.filter(pk=trace).first()
        family = _families[version] = found.conversation.prompt_family if found else ""
    return family


def labelled_versions(
    project: Project, most: int | None = None
) -> Iterator[tuple[str, str, int, int]]:
    """Each version with labels: its family, itself, its latest trace, and the labels' number."""
    labels = (
        project.labels.filter(evidence=False).exclude(trace=None).values("trace__prompt_version")
    )
    versions = labels.annotate(last=Max("trace"), count=Count("pk")).order_by("-last")[:most]
    for row in versions:
        version = row["trace__prompt_version"]
        yield _family(version, row["last"]), version, row["last"], row["count"]


def changes_in(project: Project) -> list[Change]:
    """Labelled prompts that recent traffic has left, once one prompt has most of that traffic."""
    latest = project.traces.order_by("-pk").values_list("prompt_version", "pk")[:_RECENT]
    recent = [(_family(version, pk), pk) for version, pk in latest]
    counts = Counter(family for family, _ in recent)
    [(current, count)] = counts.most_common(1) or [("", 0)]
    if count < max(_FEWEST, len(recent) / 2):
        return []
    decided = set(project.policy_decisions.filter(new=current).values_list("old", flat=True))
    older = defaultdict[str, list[tuple[int, int]]](list)
    for family, _, trace, labels in labelled_versions(project, _MOST_VERSIONS):
        if family not in counts and family not in decided:
            older[family].append((trace, labels))
    # Its prompt may come to be trained on, with whatever was filled in.
    alike = project.traces.filter(pk__in=[pk for family, pk in recent if family == current])
    if (new := alike.filter(split=Split.TRAIN).order_by("pk").last()) is None:
        return []
    largest = sorted(older.values(), key=lambda rows: -sum(labels for _, labels in rows))[:10]
    changes = [
        Change(project.traces.get(pk=rows[0][0]), new, sum(labels for _, labels in rows))
        for rows in largest
    ]
    # An import of old traffic is no change.
    return [change for change in changes if change.old.timestamp <= new.timestamp]
