"""What the API says about problems."""

from datetime import date, datetime
from typing import Self

from pydantic import Field

from learning.problems.rates import Rate
from learning.rewards.terms import JudgeTerm
from learning.types.records import Record
from webapp.core.jobs import State
from webapp.problems.models import ProblemSearch, ProblemState, ReleaseRate
from webapp.problems.schedule import is_current
from webapp.problems.summaries import Example, ProblemSummary


class RateResponse(Record):
    failures: int
    rated: int
    rate: float
    interval: tuple[float, float]

    @classmethod
    def of(cls, rate: Rate) -> Self:
        return cls(
            failures=rate.failures, rated=rate.rated, rate=rate.share, interval=rate.interval
        )


class ReleaseRateResponse(Record):
    release: int
    source: str
    before: RateResponse = Field(description="In the champion's conversations.")
    after: RateResponse = Field(description="In the challenger's conversations.")
    change: tuple[float, float] = Field(description="The 95% interval of after minus before.")
    hidden_after: int = Field(description="Further failures that may be this problem.")

    @classmethod
    def of(cls, rate: ReleaseRate) -> Self:
        return cls(
            release=rate.release.number,
            source=rate.source,
            before=RateResponse.of(rate.before),
            after=RateResponse.of(rate.after),
            change=rate.change,
            hidden_after=rate.hidden_after,
        )


class FixResponse(Record):
    state: State
    error: str
    queue: int | None = Field(description="The review queue of similar conversations.")
    similar: int
    term: JudgeTerm | None = Field(description="A draft, which is not in use until it is saved.")


class TrendPoint(Record):
    day: date
    conversations: int


class ProblemResponse(Record):
    id: int
    name: str
    state: ProblemState
    reason: str
    size: int = Field(description="The conversations that show it, in every split.")
    sources: dict[str, int]
    trend: list[TrendPoint]
    found_at: datetime
    fix: FixResponse | None
    rates: list[ReleaseRateResponse]

    @classmethod
    def of(cls, summary: ProblemSummary) -> Self:
        problem = summary.problem
        fix = None
        if job := problem.fix_jobs.first():
            fix = FixResponse(
                state=State(job.state),
                error=job.error,
                queue=problem.review_queue_id,
                similar=len(problem.similar_traces),
                term=problem.drafted_term,
            )
        return cls(
            id=problem.pk,
            name=str(problem),
            state=ProblemState(problem.state),
            reason=problem.reason,
            size=summary.size,
            sources=summary.sources,
            trend=[TrendPoint(day=day, conversations=size) for day, size in summary.trend.items()],
            found_at=problem.created_at,
            fix=fix,
            rates=[
                ReleaseRateResponse.of(rate) for rate in problem.rates.select_related("release")
            ],
        )


class SearchResponse(Record):
    state: State
    error: str
    current: bool = Field(description="Whether it is done, and has seen every label.")

    @classmethod
    def of(cls, search: ProblemSearch) -> Self:
        return cls(state=State(search.state), error=search.error, current=is_current(search))


class ProblemList(Record):
    items: list[ProblemResponse]
    search: SearchResponse | None = Field(description="The latest search.")


class ExampleResponse(Record):
    id: int
    trace_id: str
    turn: int | None
    source: str
    note: str
    question: str
    reply: str

    @classmethod
    def of(cls, example: Example) -> Self:
        return cls(
            id=example.failure.pk,
            trace_id=example.trace.external_id,
            turn=example.label.turn,
            source=example.label.source,
            note=example.label.note,
            question=example.question,
            reply=example.reply,
        )


class ExamplePage(Record):
    items: list[ExampleResponse]
    next_cursor: str | None
