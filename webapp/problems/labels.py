"""Reads a project's latest labels, as the failures to group and the ratings that measure them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from learning.datasets import labels
from learning.datasets.labels import standing_labels
from webapp.problems.descriptions import is_note
from webapp.projects.models import Project
from webapp.review.models import fair_draws
from webapp.traces.models import Call, Label, Source, Split, Verdict

LABELS_READ = 50_000
_PKS_PER_QUERY = 2000


@dataclass(frozen=True)
class Rating:
    """One source's verdict on one conversation."""

    trace: int
    source: str
    authors: frozenset[str]
    is_bad: bool
    is_fair: bool
    """Whether nobody picked the conversation for being likely to have failed."""
    candidate: str
    """The candidate that wrote all its replies, or empty."""
    unit: str
    """Ratings that share this are not independent."""
    timestamp: datetime


def in_batches(pks: Sequence[int], size: int = _PKS_PER_QUERY) -> Iterator[Sequence[int]]:
    for start in range(0, len(pks), size):
        yield pks[start : start + size]


class RecentLabels:
    """The labels at one moment, so that no rating is counted before its failure is grouped."""

    def __init__(self, project: Project) -> None:
        self._project = project
        rows = project.labels.exclude(trace=None).defer("correction", "corrected_call")
        latest = list(rows.order_by("-pk")[:LABELS_READ])
        self.is_complete = len(latest) < LABELS_READ
        self.first_pk = 0 if self.is_complete else latest[-1].pk
        self._by_trace = defaultdict[int, list[Label]](list)
        for row in reversed(latest):
            self._by_trace[row.trace_id or 0].append(row)

    def bad_labels(self) -> Iterator[list[Label]]:
        """Yield each conversation's standing bad labels, the strongest last."""
        for rows in self._by_trace.values():
            yield [row for row in _standing(rows) if row.verdict == Verdict.BAD]

    def failures(self) -> list[Label]:
        """Return one bad label a turn. A bare flag gives way to a note on its conversation."""
        failures: list[Label] = []
        for bad in self.bad_labels():
            explained = [row for row in bad if is_note(row.note)]
            strongest_by_turn = {row.turn: row for row in explained or bad}
            failures += strongest_by_turn.values()
        return sorted(failures, key=lambda row: row.pk)

    def ratings(self) -> list[Rating]:
        """Return each source's verdict on each conversation, the oldest conversation first."""
        by_split = [{"split": split} for split in Split.values]
        drawn = set(fair_draws(self._project, *by_split).values_list("trace", flat=True))
        ratings = []
        for batch in in_batches(list(self._by_trace)):
            candidates = _sole_candidates(batch)
            traces = self._project.traces.filter(pk__in=batch)
            columns = traces.values_list("pk", "timestamp", "user_id", "session_id", "group")
            for pk, timestamp, user_id, session_id, group in columns:
                for source, rows in self._by_source(pk).items():
                    rating = Rating(
                        trace=pk,
                        source=source,
                        authors=frozenset(row.author for row in rows),
                        is_bad=any(row.verdict == Verdict.BAD for row in _standing(rows)),
                        is_fair=pk in drawn or any(map(_is_unpicked, rows)),
                        candidate=candidates.get(pk, ""),
                        unit=user_id or session_id or group or f"trace {pk}",
                        timestamp=timestamp,
                    )
                    ratings.append(rating)
        return sorted(ratings, key=lambda rating: (rating.timestamp, rating.trace))

    def _by_source(self, trace_pk: int) -> dict[str, list[Label]]:
        by_source = defaultdict[str, list[Label]](list)
        for row in self._by_trace[trace_pk]:
            by_source[row.source].append(row)
        return by_source


def _is_unpicked(row: Label) -> bool:
    return row.source in (Source.USER, Source.JUDGE) or row.evidence or row.at_random


def _standing(rows: list[Label]) -> list[Label]:
    """Return those of a trace's labels that no other overrules, the strongest last."""
    if len(rows) == 1:
        return rows
    by_pk = {row.pk: row for row in rows}
    verdicts = [
        labels.Label(
            id=row.pk,
            good=row.verdict == Verdict.GOOD,
            source=row.source,
            turn=row.turn,
            last_turn=row.last_turn,
        )
        for row in rows
    ]
    return [by_pk[label.id] for label in standing_labels(verdicts)]


def _sole_candidates(trace_pks: Sequence[int]) -> dict[int, str]:
    """Return the candidate of each trace in which the gateway served only one."""
    calls = Call.objects.filter(trace__in=trace_pks).exclude(candidate="").order_by()
    candidates: dict[int, str] = {}
    for trace_pk, name in calls.values_list("trace", "candidate").distinct():
        candidates[trace_pk] = "" if trace_pk in candidates else name
    return candidates
