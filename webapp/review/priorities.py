"""Which of a queue's traces need a reviewer, the most urgent first."""

import re
from itertools import islice, pairwise

from webapp.datasets.failures import flagged_bad, needing_wrong_turn, standing_verdicts
from webapp.projects.models import Project
from webapp.review.evaluation_needs import uncorrected_traces
from webapp.review.models import ItemState, Priority, Queue
from webapp.traces.filters import TraceFilter
from webapp.traces.models import Label, Source, Verdict
from webapp.traces.search import matching_pks

_POOL_SIZE = 5000
_KNOWN_QUESTIONS = 2000
_WORD = re.compile(r"[^\W\d_]+")


def pool_of(queue: Queue) -> list[int]:
    """Return the ids of the latest traces that match the queue's filter."""
    trace_filter = TraceFilter.model_validate(queue.filter)
    if queue.priority == Priority.WRONG_TURN:
        failures = flagged_bad(queue.project, trace_filter)
        return list(islice(failures, _POOL_SIZE))

    filters_on_labels = trace_filter.label or trace_filter.source
    if queue.priority == Priority.COMPLAINTS and not filters_on_labels:
        trace_filter = trace_filter.model_copy(update={"label": "bad", "source": "user"})
    matches = matching_pks(queue.project, trace_filter)
    return list(islice(matches, _POOL_SIZE))


def verdicts_by(project: Project, source: Source, pool: list[int]) -> dict[int, str]:
    """Return one source's verdict on each trace, which is bad if any standing label is."""
    labels = project.labels.filter(source=source, trace__gte=min(pool, default=0))
    verdicts: dict[int, str] = {}
    contested = set()
    for trace_id, verdict in labels.values_list("trace", "verdict"):
        first_verdict = verdicts.setdefault(trace_id, verdict)
        if verdict != first_verdict:
            contested.add(trace_id)

    # Only an opposite label can overrule another, so the other traces need no closer look.
    remaining = iter(contested)
    while batch := list(islice(remaining, _POOL_SIZE)):
        rival_labels = Label.objects.filter(trace__in=batch, source=source)
        for trace_id, standing in standing_verdicts(rival_labels).items():
            is_good = all(label.good for label in standing)
            verdicts[trace_id] = Verdict.GOOD if is_good else Verdict.BAD
    return verdicts


def splits_of(project: Project, pool: list[int]) -> dict[int, str]:
    """Return the split of each of the pool's traces."""
    return dict(project.traces.filter(pk__in=pool).values_list("pk", "split"))


def waiting_traces(queue: Queue, pool: list[int], *, corrections: bool = True) -> list[int]:
    """Return those of the pool's traces that need a review, the most urgent first.

    `corrections` says whether the reviewer corrects wrong replies, or only flags them.
    """
    if queue.priority == Priority.WRONG_TURN:
        return needing_wrong_turn(queue.project, pool)

    reviewer_verdicts = verdicts_by(queue.project, Source.REVIEWER, pool)
    if queue.priority == Priority.DISPUTED:
        return _disputed(queue, pool, reviewer_verdicts)

    unreviewed = [pk for pk in pool if pk not in reviewer_verdicts]
    if queue.priority == Priority.INFORMATIVE:
        uncorrected = uncorrected_traces(queue.project, pool)
        flagged = [pk for pk in pool if pk in uncorrected and pk in reviewer_verdicts]
        return _most_informative(queue, unreviewed, corrections) + flagged
    if queue.priority == Priority.COMPLAINTS:
        user_verdicts = verdicts_by(queue.project, Source.USER, pool)
        return [pk for pk in unreviewed if user_verdicts.get(pk) == Verdict.BAD]
    if queue.priority == Priority.UNCERTAIN:
        uncertainty = _uncertainty(queue, pool)
        scored = [pk for pk in unreviewed if pk in uncertainty]
        return sorted(scored, key=lambda pk: uncertainty[pk], reverse=True)
    if queue.priority == Priority.NOVEL:
        novelty = _novelty(queue, unreviewed)
        return sorted(unreviewed, key=lambda pk: novelty.get(pk, 0), reverse=True)
    return unreviewed


def _most_informative(queue: Queue, unreviewed: list[int], corrections: bool) -> list[int]:
    """Put first the traces that the latest ranking chose. The others follow, the newest first."""
    ranking = queue.ranked
    chosen = ranking.with_corrections if corrections else ranking.flags_only
    place_of = {pk: place for place, pk in enumerate(chosen)}
    return sorted(unreviewed, key=lambda pk: place_of.get(pk, len(chosen)))


def _disputed(queue: Queue, pool: list[int], reviewer_verdicts: dict[int, str]) -> list[int]:
    """Return the traces on which judge and reviewer disagree, and that have had no second look."""
    judge_verdicts = verdicts_by(queue.project, Source.JUDGE, pool)
    answered_items = queue.items.filter(state=ItemState.ANSWERED)
    answered = set(answered_items.values_list("trace", flat=True))

    disputed = []
    for pk in pool:
        if pk in answered or pk not in reviewer_verdicts or pk not in judge_verdicts:
            continue
        if reviewer_verdicts[pk] != judge_verdicts[pk]:
            disputed.append(pk)
    return disputed


def _uncertainty(queue: Queue, pool: list[int]) -> dict[int, float]:
    """Return how far each trace's score is from both 0 and 1.

    The score is the one that the queue's filter names, or else the trace's least certain one.
    """
    scores = queue.project.scores.filter(trace__gte=min(pool, default=0), value__range=(0, 1))
    score_name = queue.filter.get("score")
    if score_name:
        scores = scores.filter(name=score_name)

    uncertainty: dict[int, float] = {}
    for trace_id, value in scores.values_list("trace", "value"):
        distance = min(value, 1 - value)
        uncertainty[trace_id] = max(distance, uncertainty.get(trace_id, 0))
    return uncertainty


def _novelty(queue: Queue, trace_ids: list[int]) -> dict[int, float]:
    """Return the share of each question's words and word pairs that reviewers have not met."""
    labels = queue.project.labels.filter(source=Source.REVIEWER).exclude(trace=None)
    known = set[object]()
    for rows in (labels, queue.items.all()):
        questions = rows.order_by("-pk").values_list("trace__first_question", flat=True)
        for question in questions[:_KNOWN_QUESTIONS]:
            known |= _words_and_pairs(question or "")

    novelty = {}
    traces = queue.project.traces.filter(pk__in=trace_ids)
    for trace_id, question in traces.values_list("pk", "first_question"):
        ngrams = _words_and_pairs(question)
        novelty[trace_id] = len(ngrams - known) / max(len(ngrams), 1)
    return novelty


def _words_and_pairs(question: str) -> set[object]:
    words = _WORD.findall(question.casefold())
    return {*words, *pairwise(words)}
