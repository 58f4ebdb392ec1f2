"""Compares failed traces with the passing ones of their group and split."""

from collections import defaultdict
from collections.abc import Collection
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
_MAX_PASSES = 8
_MAX_CANDIDATES = 200

_Group = tuple[str, str]
"""A group's name, and a split."""


class PassComparison(NamedTuple):
    """A failure's closest passing trace, and where the two first differ."""

    passing: int
    """The primary key of the passing trace."""
    first_difference: FirstDifference | None
    """None where no turn stands out."""


class PassingTraces:
    """A project's passing conversations, as they were when they were first needed."""

    def __init__(
        self,
        project: Project,
        sources: Collection[str],
        until: datetime | None = None,
    ) -> None:
        """Count only the labels that are from one of `sources`, and no later than `until`."""
        self._project = project
        self._sources = sources
        self._until = until
        self._read_only_tools = read_only_tools(project)

    def verdicts_on(self, trace: Trace) -> Verdicts:
        """Interpret the labels that count. With `labels` prefetched, this makes no query."""
        labels = []
        for row in trace.labels.all():
            is_too_late = self._until is not None and row.created_at > self._until
            if row.source in self._sources and not row.evidence and not is_too_late:
                labels.append(as_label(row))
        return interpret(trace.conversation, labels)

    def compare(self, failures: Collection[Trace]) -> dict[int, PassComparison]:
        """Return a comparison for each failure whose group has a pass, by its primary key.

        Give at most `FAILURES_AT_ONCE` failures, since all their passes are held in memory.
        """
        failures_with_group = [trace for trace in failures if trace.group]
        groups = {(trace.group, trace.split) for trace in failures_with_group}
        passes_by_group = self._latest_passes(groups)

        comparisons = {}
        for trace in failures_with_group:
            passes = passes_by_group.get((trace.group, trace.split), {})
            match = closest_pass(self._attempt(trace), list(passes.values()), self._read_only_tools)
            if match:
                passing_pk = list(passes)[match.position]
                comparisons[trace.pk] = PassComparison(passing_pk, match.first_difference)
        return comparisons

    def _attempt(self, trace: Trace) -> LabelledAttempt:
        return LabelledAttempt(trace.conversation, self.verdicts_on(trace))

    @cached_property
    def _candidates(self) -> dict[_Group, list[int]]:
        """Return the latest traces of each group that have ever been flagged good as a whole."""
        flags = whole_verdicts(self._project, Verdict.GOOD, self._sources)
        flags = flags.filter(trace__incomplete=False).exclude(trace__group="")
        rows = flags.values_list("trace_id", "trace__group", "trace__split")

        pks_by_group = defaultdict[_Group, set[int]](set)
        for pk, group, split in rows.iterator():
            pks_by_group[group, split].add(pk)
        return {
            group: sorted(pks, reverse=True)[:_MAX_CANDIDATES]
            for group, pks in pks_by_group.items()
        }

    def _latest_passes(
        self,
        groups: Collection[_Group],
    ) -> dict[_Group, dict[int, LabelledAttempt]]:
        """Return each group's latest passes by their primary keys, newest first."""
        candidate_pks = []
        for group in groups:
            candidate_pks += self._candidates.get(group, [])
        all_good_pks = self._with_only_good_labels(candidate_pks)

        groups_by_pk = {}
        for group in groups:
            pks = [pk for pk in self._candidates.get(group, []) if pk in all_good_pks]
            for pk in pks[:_MAX_PASSES]:
                groups_by_pk[pk] = group

        passes = defaultdict[_Group, dict[int, LabelledAttempt]](dict)
        traces = Trace.objects.filter(pk__in=groups_by_pk).only("messages", "tools")
        for trace in traces.order_by("-pk").prefetch_related("labels"):
            attempt = self._attempt(trace)
            if attempt.is_clean_pass:
                group = groups_by_pk[trace.pk]
                passes[group][trace.pk] = attempt
        return passes

    def _with_only_good_labels(self, pks: list[int]) -> set[int]:
        """Leave out the traces that have a standing bad label, before their messages are read."""
        rows = labels_from(self._sources).filter(trace__in=pks)
        if self._until:
            rows = rows.filter(created_at__lte=self._until)
        return {
            pk
            for pk, labels in standing_verdicts(rows).items()
            if all(label.good for label in labels)
        }
