"""Problems with their sizes and trends, and their examples, for pages and the API."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from django.db.models import Count, QuerySet
from django.db.models.functions import TruncDate
from django.utils import timezone

from webapp.problems.descriptions import question_and_reply
from webapp.problems.models import SHAPING, UNRESOLVED, Failure, Problem
from webapp.projects.models import Project
from webapp.traces.models import Label, Trace

_WEEK = 7
_TREND_DAYS = 2 * _WEEK
_CONVERSATIONS = Count("label__trace", distinct=True)


@dataclass(frozen=True)
class ProblemSummary:
    """A problem, with the conversations that show it counted in every split."""

    problem: Problem
    size: int
    sources: dict[str, int]
    """The conversations in which each source found it."""
    trend: dict[date, int]
    """The conversations of each of the last 14 days, in UTC."""

    @property
    def last_week(self) -> int:
        return sum(list(self.trend.values())[-_WEEK:])

    @property
    def week_before(self) -> int:
        return sum(self.trend.values()) - self.last_week


@dataclass(frozen=True)
class Example:
    """A training failure, as a reviewer is shown it."""

    failure: Failure
    label: Label
    trace: Trace
    question: str
    reply: str


def open_problems(project: Project) -> list[Problem]:
    """Return the problems that are open or being fixed, those with the most failures first."""
    problems = project.problems.filter(state__in=UNRESOLVED)
    return list(problems.alias(failure_count=Count("failures")).order_by("-failure_count", "pk"))


def summarise(problems: QuerySet[Problem]) -> list[ProblemSummary]:
    """Return a summary of each problem, the largest first."""
    failures = Failure.objects.filter(problem__in=problems, label__withdrawn=False)
    sizes = dict(failures.values_list("problem").annotate(size=_CONVERSATIONS))
    sources = defaultdict[int, dict[str, int]](dict)
    for pk, source, size in failures.values_list("problem", "label__source").annotate(
        size=_CONVERSATIONS
    ):
        sources[pk][source] = size

    today = timezone.now().date()
    days = [today - timedelta(days=age) for age in reversed(range(_TREND_DAYS))]
    recent = failures.filter(label__trace__timestamp__gte=datetime.combine(days[0], time(), UTC))
    by_day = recent.annotate(day=TruncDate("label__trace__timestamp")).values_list("problem", "day")
    counts = Counter({(pk, day): size for pk, day, size in by_day.annotate(size=_CONVERSATIONS)})

    summaries = [
        ProblemSummary(
            problem=problem,
            size=sizes.get(problem.pk, 0),
            sources=sources[problem.pk],
            trend={day: counts[problem.pk, day] for day in days},
        )
        for problem in problems
    ]
    return sorted(summaries, key=lambda summary: summary.size, reverse=True)


def summary_of(problem: Problem) -> ProblemSummary:
    [summary] = summarise(Problem.objects.filter(pk=problem.pk))
    return summary


def shown_failures(problem: Problem) -> QuerySet[Failure]:
    """Return the training failures, newest first. Whoever reads the others might teach to them."""
    return problem.failures.filter(SHAPING).select_related("label__trace").order_by("-pk")


def examples_of(failures: Iterable[Failure]) -> list[Example]:
    examples = []
    for failure in failures:
        label = failure.label
        if label.trace:
            question, reply = question_and_reply(label.trace, label.turn)
            examples.append(Example(failure, label, label.trace, question, reply))
    return examples
