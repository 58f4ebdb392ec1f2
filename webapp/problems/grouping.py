"""Keeps the table of failures in step with the labels, and sorts its rows into problems."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from django.conf import settings
from django.db.models import F, Window
from django.db.models.functions import RowNumber

from learning.problems import clustering
from learning.problems.clustering import Vectors
from learning.problems.wording import failure_vectors
from webapp.problems.actions import remove_problem
from webapp.problems.descriptions import is_note, text_of_failure, vectors_of
from webapp.problems.embedding import BATCH_SIZE, embed
from webapp.problems.holding import holding
from webapp.problems.labels import RecentLabels, in_batches
from webapp.problems.models import SHAPING, Failure, ProblemSearch
from webapp.projects.models import Project
from webapp.traces.models import Label

_MEMBERS_IN_A_CENTROID = 500


class _Cluster(NamedTuple):
    problem: int
    number: int


def record_failures(job: ProblemSearch, labels: RecentLabels) -> None:
    """Add a row for each new failure, and remove those whose label no longer stands."""
    project = job.project
    has_note = {label.pk: is_note(label.note) for bad in labels.bad_labels() for label in bad}
    recent = project.failures.filter(label__gte=labels.first_pk)
    stored = dict(recent.values_list("label", "has_note"))

    outdated = [pk for pk in stored if has_note.get(pk) != stored[pk]]
    for batch in in_batches(outdated):
        project.failures.filter(label__in=batch).delete()
    older = project.failures.filter(label__lt=labels.first_pk)
    older.filter(label__withdrawn=True).delete()
    older.filter(problem=None).delete()

    new = [label.pk for label in labels.failures() if has_note[label.pk] != stored.get(label.pk)]
    for batch in in_batches(new):
        with holding(job):
            # A trace may have been deleted since its label was read.
            existing = Label.objects.filter(pk__in=batch).values_list("pk", flat=True)
            Failure.objects.bulk_create(
                Failure(project=project, label_id=pk, has_note=has_note[pk]) for pk in existing
            )


def embed_failures(job: ProblemSearch) -> None:
    """Embed the failures that have no vector from the present embedder."""
    missing = job.project.failures.exclude(embedder=settings.EMBEDDER)
    pks = list(missing.order_by("pk").values_list("pk", flat=True))
    job.to_embed = len(pks)
    job.embedded = 0
    for batch in in_batches(pks, BATCH_SIZE):
        failures = list(Failure.objects.filter(pk__in=batch).select_related("label__trace"))
        if not failures:
            continue
        vectors = failure_vectors([text_of_failure(failure.label) for failure in failures], embed)
        for failure, vector in zip(failures, vectors, strict=True):
            failure.embedder = settings.EMBEDDER
            failure.stored_vector = vector.astype(np.float16).tobytes()

        job.embedded += len(batch)
        with holding(job):
            Failure.objects.bulk_update(failures, ["embedder", "stored_vector"])
            job.update_if_held(embedded=job.embedded, to_embed=job.to_embed)


def group_failures(job: ProblemSearch, labels: RecentLabels) -> None:
    """Sort the failures into problems. A training failure never leaves its problem by itself."""
    # A note and a conversation are not alike even where they show one problem.
    for has_note in (True, False):
        training = job.project.failures.filter(SHAPING, has_note=has_note).order_by("-pk")
        latest = list(training[: clustering.BACKGROUND_SAMPLE])
        similarity = clustering.similarity_threshold(vectors_of(latest))
        _place_training_failures(job, has_note, similarity)
        _match_other_failures(job, labels, has_note, similarity)

    with holding(job):
        in_use = job.project.failures.filter(SHAPING).exclude(problem=None).values("problem")
        for problem in job.project.problems.exclude(pk__in=in_use):
            remove_problem(problem)


def _place_training_failures(job: ProblemSearch, has_note: bool, similarity: float) -> None:
    project = job.project
    unplaced = project.failures.filter(SHAPING, has_note=has_note, problem=None)
    failures = list(unplaced.annotate(trace_pk=F("label__trace")).order_by("pk"))
    centroids = _centroids(project, has_note)
    placement = clustering.place_failures(
        vectors_of(failures),
        [failure.trace_pk for failure in failures],
        list(centroids.values()),
        similarity,
    )

    clusters = list(centroids)
    moves = {failures[row].pk: clusters[position] for row, position in placement.joined.items()}
    with holding(job):
        for rows in placement.new_clusters:
            problem = project.problems.create()
            cluster = _Cluster(problem.pk, number=failures[rows[0]].pk)
            moves |= {failures[row].pk: cluster for row in rows}
        _move(project, moves)


def _match_other_failures(
    job: ProblemSearch, labels: RecentLabels, has_note: bool, similarity: float
) -> None:
    """Count each failure that may only measure towards the problem that is now closest to it."""
    project = job.project
    recent = project.failures.filter(has_note=has_note, label__gte=labels.first_pk)
    failures = list(recent.exclude(SHAPING))
    centroids = _centroids(project, has_note)
    nearest = clustering.nearest_clusters(
        vectors_of(failures), list(centroids.values()), similarity
    )

    clusters = list(centroids)
    moves: dict[int, _Cluster | None] = {}
    for row, failure in enumerate(failures):
        old = _Cluster(failure.problem_id, failure.cluster) if failure.problem_id else None
        new = clusters[nearest[row]] if row in nearest else None
        if new != old:
            moves[failure.pk] = new
    with holding(job):
        _move(project, moves)


def _centroids(project: Project, has_note: bool) -> dict[_Cluster, Vectors]:
    """Return the mean vector of each cluster's latest training failures."""
    members = project.failures.filter(SHAPING, has_note=has_note).exclude(problem=None)
    age = Window(RowNumber(), partition_by=["problem", "cluster"], order_by="-pk")
    by_cluster = defaultdict[_Cluster, list[Failure]](list)
    for failure in members.annotate(age=age).filter(age__lte=_MEMBERS_IN_A_CENTROID):
        by_cluster[_Cluster(failure.problem_id or 0, failure.cluster)].append(failure)
    return {cluster: vectors_of(by_cluster[cluster]).mean(0) for cluster in sorted(by_cluster)}


def _move(project: Project, moves: Mapping[int, _Cluster | None]) -> None:
    """Put failures into their clusters, unless a reviewer has merged the problem away meanwhile."""
    pks_by_cluster = defaultdict[_Cluster | None, list[int]](list)
    for pk, cluster in moves.items():
        pks_by_cluster[cluster].append(pk)

    existing = set(project.problems.values_list("pk", flat=True))
    for cluster, pks in pks_by_cluster.items():
        for batch in in_batches(pks):
            rows = Failure.objects.filter(pk__in=batch)
            if cluster is None:
                rows.update(problem=None, cluster=0)
            elif cluster.problem in existing:
                rows.update(problem=cluster.problem, cluster=cluster.number)
