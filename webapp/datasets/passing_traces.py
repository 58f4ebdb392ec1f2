"""Compares failed traces with the passing ones of their group and split."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from learning.datasets.first_difference import FirstDifference, LabelledAttempt, closest_pass
from learning.datasets.labels import Verdicts, interpret
from webapp.datasets.failures import labels_from, standing_verdicts, whole_verdicts
from webapp.environments.models import read_only_tools
from webapp.projects.models import Project
from webapp.traces.models import Trace, Verdict
from webapp.traces.verdicts import as_label

FAILURES_AT_ONCE = 50
# A group can hold thousands of conversations, and each failure is compared with each pass.
_MOST_PASSES = 8
_MOST_CANDIDATES = 200

_Group = tuple[str, str]
"""A group's name, and a split."""


class Compared(NamedTuple):
    passing: int
    """The key of the closest passing trace."""
    parting: FirstDifference | None


class PassingTraces:
    """A project's passing conversations, as they were when they were first needed."""

    def __init__(
        self, project: Project, sources: Collection[str], until: datetime | None = None
    ) -> None:
        """Labels count if they are from one of `sources`, and no later than `until`."""
        self._project = project
        self._sources = sources
        self._until = until
        self._read_only = read_only_tools(project)

    def verdicts_on(self, trace: Trace) -> Verdicts:
        """Interpret the labels that count. With `labels` prefetched, this makes no query."""
        labels = [
            as_label(row)
            for row in trace.labels.all()
            if row.source in self._sources
            and not row.evidence
            and not (self._until and row.created_at > self._until)
        ]
        return interpret(trace.conversation, labels)

    def compare(self, failures: Collection[Trace]) -> dict[int, Compared]:
        """Return a comparison for each failure that has a pass. Give `FAILURES_AT_ONCE` at most."""
        grouped = [trace for trace in failures if trace.group]
        passes_in = self._latest({(trace.group, trace.split) for trace in grouped})
        compared = {}
        for trace in grouped:
            passes = passes_in.get((trace.group, trace.split), {})
            failure = LabelledAttempt(trace.conversation, self.verdicts_on(trace))
            if match := closest_pass(failure, list(passes.values()), self._read_only):
                compared[trace.pk] = Compared(list(passes)[match.position], match.parting)
        return compared

    @cached_property
    def _candidates(self) -> dict[_Group, list[int]]:
        """The latest traces of each group that have ever been flagged good as a whole."""
        flags = whole_verdicts(self._project, Verdict.GOOD, self._sources)
        grouped = flags.filter(trace__incomplete=False).exclude(trace__group="")
        rows = grouped.values_list("trace_id", "trace__group", "trace__split")
        keys = defaultdict[_Group, set[int]](set)
        for key, group, split in rows.iterator():
            keys[group, split].add(key)
        return {group: sorted(own, reverse=True)[:_MOST_CANDIDATES] for group, own in keys.items()}

    def _latest(self, groups: Iterable[_Group]) -> dict[_Group, dict[int, LabelledAttempt]]:
        """Return each group's latest passes by their keys, newest first."""
        candidates = {group: self._candidates.get(group, []) for group in groups}
        passing = self._passing([key for keys in candidates.values() for key in keys])
        chosen = {
            key: group
            for group, keys in candidates.items()
            for key in [key for key in keys if key in passing][:_MOST_PASSES]
        }
        passes = defaultdict[_Group, dict[int, LabelledAttempt]](dict)
        traces = Trace.objects.filter(pk__in=chosen).only("messages", "tools").order_by("-pk")
        for trace in traces.prefetch_related("labels"):
            attempt = LabelledAttempt(trace.conversation, self.verdicts_on(trace))
            if attempt.is_clean_pass:
                passes[chosen[trace.pk]][trace.pk] = attempt
        return passes

    def _passing(self, keys: list[int]) -> set[int]:
        """Leave out those against which a label stands, before their messages are read."""
        rows = labels_from(self._sources).filter(trace__in=keys)
        standing = standing_verdicts(
            rows.filter(created_at__lte=self._until) if self._until else rows
        )
        return {key for key, labels in standing.items() if all(label.good for label in labels)}
