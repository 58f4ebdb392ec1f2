"""Which of a queue's traces need a reviewer, the most urgent first."""

import re
from itertools import islice, pairwise

from webapp.datasets.failures import flagged_bad, needing_wrong_turn, standing_verdicts
from webapp.projects.models import Project
from webapp.review.models import ItemState, Priority, Queue
from webapp.traces.filters import TraceFilter
from webapp.traces.models import Label, Source, Verdict
from webapp.traces.search import matching

POOL = 5000
_KNOWN_QUESTIONS = 2000


def pool_of(queue: Queue) -> list[int]:
    """The latest traces that match the queue's filter."""
    wanted = TraceFilter.model_validate(queue.filter)
    if queue.priority == Priority.WRONG_TURN:
        return list(islice(flagged_bad(queue.project, wanted), POOL))
    if queue.priority == Priority.COMPLAINTS and not (wanted.label or wanted.source):
        wanted = wanted.model_copy(update={"label": "bad", "source": "user"})
    return list(islice(matching(queue.project, wanted), POOL))


def verdicts_by(project: Project, source: Source, pool: list[int]) -> dict[int, str]:
    """Return one source's verdict on each trace, which is bad if any standing label is."""
    labels = project.labels.filter(source=source, trace__gte=min(pool, default=0))
    verdicts: dict[int, str] = {}
    contested = set()
    # Only an opposite label can overrule another, so most traces need no closer look.
    for trace, verdict in labels.values_list("trace", "verdict"):
        if verdicts.setdefault(trace, verdict) != verdict:
            contested.add(trace)
    remaining = iter(contested)
    while some := list(islice(remaining, POOL)):
        rivals = Label.objects.filter(trace__in=some, source=source)
        for trace, standing in standing_verdicts(rivals).items():
            verdicts[trace] = Verdict.GOOD if all(label.good for label in standing) else Verdict.BAD
    return verdicts


def waiting(queue: Queue, pool: list[int]) -> list[int]:
    if queue.priority == Priority.WRONG_TURN:
        return needing_wrong_turn(queue.project, pool)
    reviewed = verdicts_by(queue.project, Source.REVIEWER, pool)
    if queue.priority == Priority.DISPUTED:
        judged = verdicts_by(queue.project, Source.JUDGE, pool)
        seen = set(queue.items.filter(state=ItemState.ANSWERED).values_list("trace", flat=True))
        both = (pk for pk in pool if pk in reviewed and pk in judged and pk not in seen)
        return [pk for pk in both if reviewed[pk] != judged[pk]]
    fresh = [pk for pk in pool if pk not in reviewed]
    if queue.priority == Priority.COMPLAINTS:
        said = verdicts_by(queue.project, Source.USER, pool)
        return [pk for pk in fresh if said.get(pk) == Verdict.BAD]
    if queue.priority == Priority.UNCERTAIN:
        doubt = _doubt(queue, pool)
        return sorted((pk for pk in fresh if pk in doubt), key=lambda pk: -doubt[pk])
    if queue.priority == Priority.NOVEL:
        novelty = _novelty(queue, fresh)
        return sorted(fresh, key=lambda pk: -novelty.get(pk, 0))
    return fresh


def _doubt(queue: Queue, pool: list[int]) -> dict[int, float]:
    """By the score that the filter names, or else by a trace's least certain one."""
    scores = queue.project.scores.filter(trace__gte=min(pool, default=0), value__range=(0, 1))
    if name := queue.filter.get("score"):
        scores = scores.filter(name=name)
    doubts = sorted((min(it, 1 - it), trace) for trace, it in scores.values_list("trace", "value"))
    return {trace: doubt for doubt, trace in doubts}


def _novelty(queue: Queue, fresh: list[int]) -> dict[int, float]:
    """The share of a question's words and word pairs that no question under review has had."""

    def pieces(question: str) -> set[object]:
        words = re.findall(r"[^\W\d_]+", question.casefold())
        return {*words, *pairwise(words)}

    labels = queue.project.labels.filter(source=Source.REVIEWER).exclude(trace=None)
    known = set[object]()
    for rows in (labels, queue.items.all()):
        latest = rows.order_by("-pk").values_list("trace__first_question", flat=True)
        known.update(*(pieces(question or "") for question in latest[:_KNOWN_QUESTIONS]))
    questions = queue.project.traces.filter(pk__in=fresh).values_list("pk", "first_question")
    return {pk: len((own := pieces(text)) - known) / max(len(own), 1) for pk, text in questions}
