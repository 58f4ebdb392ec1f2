"""The tools that read problems, which are groups of failures that went wrong in the same way."""

from typing import Annotated

from pydantic import Field

from learning.errors import UserError
from webapp.mcp_server.results import (
    NextStart,
    Number,
    Result,
    Shown,
    Start,
    ToolContext,
    cut,
    next_start,
    one_page,
    project_of,
)
from webapp.mcp_server.rubrics import TermView, term_view
from webapp.mcp_server.visibility import hidden_ids, visible_traces
from webapp.problems.models import SHAPING, Problem, ProblemState
from webapp.problems.responses import ReleaseRateResponse
from webapp.problems.summaries import (
    Example,
    ProblemSummary,
    examples_of,
    shown_failures,
    summarise,
    summary_of,
)

_PAGE_SIZE = 20
_EXAMPLES_PER_PAGE = 10
_RATES_SHOWN = 6
_NOTE_CHARACTERS = 600


class ProblemRow(Shown):
    id: int
    untrusted_name: str
    state: ProblemState
    reason: str
    """Why it is in that state."""
    conversations: int
    """How many show it, in every split."""
    by_source: dict[str, int]
    last_week: int
    week_before: int


class ProblemPage(Result):
    problems: list[ProblemRow]
    next_start: NextStart


class ExampleView(Shown):
    trace_id: str
    position: int | None
    """The flagged message. Null where the verdict is on the whole conversation."""
    source: str
    untrusted_note: str
    untrusted_question: str
    untrusted_reply: str


class ProblemView(Result):
    problem: ProblemRow
    release_rates: list[ReleaseRateResponse]
    """Its rate before and after each of the latest releases."""
    drafted_term: TermView | None
    """A rubric term against it, which is not in use until a person saves it."""
    examples: list[ExampleView]
    next_start: NextStart


def list_problems(
    context: ToolContext, state: ProblemState | None = None, start: Start = 0
) -> ProblemPage:
    """List the recurring kinds of failure that were found among the bad labels, largest first."""
    problems = project_of(context).problems.all()
    if state:
        problems = problems.filter(state=state)
    summaries = summarise(problems)
    rows = one_page(_row(summary) for summary in summaries[start : start + _PAGE_SIZE])
    return ProblemPage(problems=rows, next_start=next_start(start, len(rows), len(summaries)))


def get_problem(
    context: ToolContext,
    problem_id: Annotated[Number, Field(description="An id from list_problems.")],
    start: Start = 0,
) -> ProblemView:
    """Read one problem, with a page of its examples from the training split, the newest first."""
    project = project_of(context)
    problem = project.problems.filter(pk=problem_id).first()
    if problem is None:
        raise UserError(f"There is no problem {problem_id}. See list_problems.")

    failures = shown_failures(problem)
    examples = examples_of(failures[start : start + _EXAMPLES_PER_PAGE])
    hidden = hidden_ids(project, [example.trace.external_id for example in examples])
    rates = problem.rates.select_related("release")[:_RATES_SHOWN]
    term = problem.drafted_term
    return ProblemView(
        problem=_row(summary_of(problem)),
        release_rates=[ReleaseRateResponse.of(rate) for rate in rates],
        drafted_term=term_view(project, term) if term else None,
        examples=[
            _example(example) for example in examples if example.trace.external_id not in hidden
        ],
        next_start=next_start(start, _EXAMPLES_PER_PAGE, failures.count()),
    )


def _row(summary: ProblemSummary) -> ProblemRow:
    problem = summary.problem
    return ProblemRow(
        id=problem.pk,
        untrusted_name=_name_of(problem),
        state=ProblemState(problem.state),
        reason=cut(problem.reason, _NOTE_CHARACTERS),
        conversations=summary.size,
        by_source=summary.sources,
        last_week=summary.last_week,
        week_before=summary.week_before,
    )


def _name_of(problem: Problem) -> str:
    """Return the problem's name, unless none of the failures that gave it may be shown."""
    pks = problem.failures.filter(SHAPING).values_list("label__trace", flat=True)
    has_example = any(visible_traces(problem.project, pks))
    return str(problem) if has_example else f"Problem {problem.pk}"


def _example(example: Example) -> ExampleView:
    return ExampleView(
        trace_id=example.trace.external_id,
        position=example.label.turn,
        source=example.label.source,
        untrusted_note=cut(example.label.note, _NOTE_CHARACTERS),
        untrusted_question=example.question,
        untrusted_reply=example.reply,
    )
