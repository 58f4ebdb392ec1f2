"""Reads how far a project has come, in a few queries that stay quick however large it grows."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import QuerySet

from webapp.core.jobs import State
from webapp.deployments.models import Candidate, champion_of
from webapp.problems.models import Problem
from webapp.problems.summaries import open_problems
from webapp.projects.models import Project
from webapp.releases.models import Release
from webapp.releases.status import MIN_UNITS, Status
from webapp.review.evaluation_needs import count_held_out_answers
from webapp.rubrics.calibration_warnings import doubtful_terms
from webapp.rubrics.models import RubricVersion, current_rubric, suite_check_of
from webapp.rubrics.records import DoubtfulTerm
from webapp.traces.models import Source, Split
from webapp.training.models import Run
from webapp.training.scheduling import count_new_labels

LABELS_FOR_A_RUN = 30
"""With fewer new labels than this, a run is not suggested."""

_MAX_COUNTED_TRACES = 100_000
_MAX_COUNTED_LABELS = 10_000


@dataclass(frozen=True)
class Count:
    """A count that stops at a limit."""

    value: int
    is_capped: bool

    def __bool__(self) -> bool:
        return self.value > 0

    def __str__(self) -> str:
        return f"{self.value:,}+" if self.is_capped else f"{self.value:,}"


@dataclass(frozen=True)
class Progress:
    """The state of each stage of a project's loop."""

    project: Project
    traces: Count
    last_arrival: datetime | None
    labels: dict[Source, Count]
    training_labels_lacking: int
    held_out_answers_lacking: int
    new_labels: int | None
    """The labels since the last run that finished. It is None if none has."""
    rubric_version: RubricVersion
    doubtful_terms: list[DoubtfulTerm]
    lets_hacks_pass: bool
    last_run: Run | None
    last_release: Release | None
    promotions: int
    champion: Candidate
    open_problems: list[Problem]

    @property
    def lacks_labels(self) -> bool:
        return bool(self.training_labels_lacking or self.held_out_answers_lacking)


def progress_of(project: Project) -> Progress:
    """Read the project's progress."""
    changes = project.traces.order_by("-changed_at").values_list("changed_at", flat=True)
    training_labels = project.labels.filter(
        source__in=project.preferences.training_sources, evidence=False, trace__split=Split.TRAIN
    )
    has_finished_run = project.runs.filter(state=State.DONE).exists()
    version = current_rubric(project)
    check = suite_check_of(version)
    return Progress(
        project=project,
        traces=_count(project.traces.all(), _MAX_COUNTED_TRACES),
        last_arrival=changes.first(),
        labels={
            source: _count(project.labels.filter(source=source), _MAX_COUNTED_LABELS)
            for source in Source
        },
        training_labels_lacking=LABELS_FOR_A_RUN - _count(training_labels, LABELS_FOR_A_RUN).value,
        held_out_answers_lacking=MIN_UNITS - count_held_out_answers(project, limit=MIN_UNITS),
        new_labels=count_new_labels(project) if has_finished_run else None,
        rubric_version=version,
        doubtful_terms=doubtful_terms(project, version.rubric),
        lets_hacks_pass=bool(check and check.findings and not check.passed),
        last_run=project.runs.defer("flat", "summary", "coverage").first(),
        last_release=project.releases.defer("offline", "shadow", "live", "holdback").first(),
        promotions=project.releases.filter(status=Status.PROMOTED).count(),
        champion=champion_of(project),
        open_problems=open_problems(project),
    )


def _count(rows: QuerySet[Any], limit: int) -> Count:
    found = rows.order_by()[: limit + 1].count()
    return Count(min(found, limit), is_capped=found > limit)
