"""The API's routes for problems."""

from django.shortcuts import get_object_or_404
from ninja import Router
from pydantic import BaseModel, ConfigDict, Field

from webapp.core.errors import Conflict
from webapp.core.jobs import State
from webapp.problems import actions
from webapp.problems.models import Problem, ProblemState
from webapp.problems.responses import (
    ExamplePage,
    ExampleResponse,
    ProblemList,
    ProblemResponse,
    SearchResponse,
)
from webapp.problems.schedule import latest_search, start_search
from webapp.problems.summaries import examples_of, shown_failures, summarise, summary_of
from webapp.projects.access import KeyRequest, number_in

router = Router(tags=["problems"], exclude_unset=True, by_alias=True)

_PAGE_SIZE = 100


class RenameRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str


class MergeRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    into: int = Field(description="The id of the problem that is to stay.")


class SplitRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    examples: list[int] = Field([], description="Those to move. With none, it divides itself.")


def _problem(request: KeyRequest, pk: int) -> Problem:
    return get_object_or_404(request.auth.project.problems, pk=pk)


def _describe(problem: Problem) -> ProblemResponse:
    return ProblemResponse.of(summary_of(problem))


@router.get("/problems", response=ProblemList)
def list_problems(request: KeyRequest, state: ProblemState | None = None) -> ProblemList:
    """List the problems, the largest first."""
    project = request.auth.project
    # The search is read first, so that a current one never comes with older problems.
    search = latest_search(project)
    search_response = SearchResponse.of(search) if search else None
    problems = project.problems.filter(state=state) if state else project.problems.all()
    items = [ProblemResponse.of(summary) for summary in summarise(problems)]
    return ProblemList(items=items, search=search_response)


@router.post("/problems/search", response=SearchResponse)
def post_search(request: KeyRequest) -> SearchResponse:
    """Group and measure the latest labels now, and not within a minute. The list follows it."""
    return SearchResponse.of(start_search(project=request.auth.project))


@router.post("/problems/search/cancel", response=SearchResponse)
def post_search_cancel(request: KeyRequest) -> SearchResponse:
    """Cancel the search that is under way."""
    search = latest_search(request.auth.project)
    if search is None or not search.cancel():
        raise Conflict("No search for problems is under way.")
    search.state = State.CANCELLED
    return SearchResponse.of(search)


@router.get("/problems/{int:pk}", response=ProblemResponse)
def get_problem(request: KeyRequest, pk: int) -> ProblemResponse:
    """Return a problem, with its fix and its rates in releases."""
    return _describe(_problem(request, pk))


@router.get("/problems/{int:pk}/examples", response=ExamplePage)
def list_examples(request: KeyRequest, pk: int, cursor: str = "") -> ExamplePage:
    """List the problem's failures in the training split, the newest first."""
    remaining = shown_failures(_problem(request, pk))
    if cursor:
        remaining = remaining.filter(pk__lt=number_in(cursor))
    failures = list(remaining[:_PAGE_SIZE])
    return ExamplePage(
        items=[ExampleResponse.of(example) for example in examples_of(failures)],
        next_cursor=str(failures[-1].pk) if len(failures) == _PAGE_SIZE else None,
    )


@router.patch("/problems/{int:pk}", response=ProblemResponse)
def patch_problem(request: KeyRequest, pk: int, body: RenameRequest) -> ProblemResponse:
    """Rename a problem."""
    problem = _problem(request, pk)
    actions.rename(problem=problem, name=body.name, actor=request.auth.actor)
    return _describe(problem)


@router.post("/problems/{int:pk}/fix", response=ProblemResponse)
def post_fix(request: KeyRequest, pk: int) -> ProblemResponse:
    """Queue similar conversations, draft a term, and have runs draw its tasks more often."""
    problem = _problem(request, pk)
    actions.start_fix(problem=problem, actor=request.auth.actor)
    return _describe(problem)


@router.post("/problems/{int:pk}/dismiss", response=ProblemResponse)
def post_dismiss(request: KeyRequest, pk: int) -> ProblemResponse:
    """Set a problem aside."""
    problem = _problem(request, pk)
    actions.dismiss(problem=problem, actor=request.auth.actor)
    return _describe(problem)


@router.post("/problems/{int:pk}/reopen", response=ProblemResponse)
def post_reopen(request: KeyRequest, pk: int) -> ProblemResponse:
    """Open a closed or dismissed problem again, or stop its fix."""
    problem = _problem(request, pk)
    actions.reopen(problem=problem, actor=request.auth.actor)
    return _describe(problem)


@router.post("/problems/{int:pk}/merge", response=ProblemResponse)
def post_merge(request: KeyRequest, pk: int, body: MergeRequest) -> ProblemResponse:
    """Merge this problem into another, and return that one."""
    into = _problem(request, body.into)
    actions.merge(problem=_problem(request, pk), into=into, actor=request.auth.actor)
    return _describe(into)


@router.post("/problems/{int:pk}/split", response=ProblemResponse)
def post_split(request: KeyRequest, pk: int, body: SplitRequest) -> ProblemResponse:
    """Move some of the problem's failures to a new problem, and return that one."""
    problem = _problem(request, pk)
    return _describe(
        actions.split(problem=problem, failure_pks=body.examples, actor=request.auth.actor)
    )
