"""How many more held-out labels the gate needs, and how many validation labels a run needs."""

from django.db.models import Q, QuerySet

from learning.types.records import Record
from webapp.projects.models import Project
from webapp.review.models import Queue, fair_draws
from webapp.traces.models import Label, Source, Split, Verdict

# Later gains are smaller and take more tasks to show, so both needs grow with the training labels.
_TRAINING_LABELS_PER_HELD_OUT = 2
_HELD_OUT_RANGE = (60, 200)
_TRAINING_LABELS_PER_VALIDATION = 3
_VALIDATION_RANGE = (40, 120)


class LabelsWanted(Record):
    """How many more conversations need a right answer, in each split that is never trained on."""

    held_out: int = 0
    validation: int = 0

    def in_split(self, split: str) -> int:
        return self.held_out if split == Split.HELD_OUT else self.validation


def labels_wanted(queue: Queue) -> LabelsWanted:
    """Return what the project lacks. A queue that cannot draw a fair sample wants nothing."""
    if not queue.asks_for_evaluation:
        return LabelsWanted()

    project = queue.project
    labels = _trusted_labels(project)
    training = _count_traces(labels, Split.TRAIN)
    held_out_needed = _within(_HELD_OUT_RANGE, training // _TRAINING_LABELS_PER_HELD_OUT)
    held_out_needed = max(held_out_needed, queue.held_out_requested)
    validation_needed = _within(_VALIDATION_RANGE, training // _TRAINING_LABELS_PER_VALIDATION)

    gives_answer = Q(verdict=Verdict.GOOD) | ~Q(correction="") | Q(corrected_call__isnull=False)
    answers = labels.filter(gives_answer)
    draws = fair_draws(project, {"split": Split.HELD_OUT.value})
    drawn_answers = answers.filter(Q(at_random=True) | Q(trace__in=draws.values("trace")))
    return LabelsWanted(
        held_out=max(held_out_needed - _count_traces(drawn_answers, Split.HELD_OUT), 0),
        validation=max(validation_needed - _count_traces(answers, Split.VALIDATION), 0),
    )


def _trusted_labels(project: Project) -> QuerySet[Label]:
    """Return the labels that the gate would read."""
    sources = {Source.REVIEWER, *project.preferences.training_sources} - {Source.JUDGE}
    return project.labels.filter(source__in=sources, evidence=False)


def _count_traces(labels: QuerySet[Label], split: Split) -> int:
    return labels.filter(trace__split=split).order_by().values("trace").distinct().count()


def _within(bounds: tuple[int, int], count: int) -> int:
    least, most = bounds
    return min(max(count, least), most)
