"""The list of problems, a problem's page, and the buttons on them."""

from collections.abc import Callable

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST, require_safe

from learning.errors import UserError
from learning.problems.clustering import MIN_CONVERSATIONS
from learning.problems.naming import LONGEST_NAME
from webapp.core.template_filters import unbiasing
from webapp.problems import actions
from webapp.problems.models import Problem, ProblemState
from webapp.problems.schedule import latest_search, start_search
from webapp.problems.summaries import Example, examples_of, shown_failures, summarise, summary_of
from webapp.projects.access import PageRequest, View, number_in, project_view
from webapp.projects.models import Role
from webapp.review.blindness import blind_trace_ids
from webapp.rubrics.forms import TermFormSet, form_values_of
from webapp.rubrics.judges import has_own_judge
from webapp.rubrics.models import current_rubric
from webapp.rubrics.views.editor import Draft, render_editor
from webapp.traces.models import Source

_EXAMPLES_PER_PAGE = 15


def _problem_or_404(request: PageRequest, pk: int) -> Problem:
    return get_object_or_404(request.project.problems, pk=pk)


@project_view(Role.VIEWER)
@require_safe
def problem_list(request: PageRequest) -> HttpResponse:
    """List the problems. htmx polls while a search is active."""
    project = request.project
    search = latest_search(project)
    summaries = summarise(project.problems.all())
    grouped = project.failures.exclude(problem=None).values("label__trace")
    ungrouped = project.failures.filter(label__withdrawn=False).exclude(label__trace__in=grouped)
    context = {
        "unresolved": [summary for summary in summaries if summary.problem.is_unresolved],
        "resolved": [summary for summary in summaries if not summary.problem.is_unresolved],
        "ungrouped": ungrouped.values("label__trace").distinct().count(),
        "min_conversations": MIN_CONVERSATIONS,
        "search": search,
    }
    template = "problems/list.html#problems" if request.htmx else "problems/list.html"
    return render(request, template, context)


@project_view(Role.REVIEWER)
@require_POST
def search_now(request: PageRequest) -> HttpResponse:
    start_search(project=request.project)
    return redirect("problems", request.project)


@project_view(Role.REVIEWER)
@require_POST
def cancel_search(request: PageRequest) -> HttpResponse:
    if search := latest_search(request.project):
        search.cancel()
    return redirect("problems", request.project)


@project_view(Role.VIEWER)
@require_safe
def problem_page(request: PageRequest, pk: int) -> HttpResponse:
    """Show a problem with its fix, its rates and its examples. htmx polls while a job is active."""
    project = request.project
    search = latest_search(project)
    problem = _problem_or_404(request, pk)
    fix_job = problem.fix_jobs.first()
    problem.refresh_from_db()
    term = problem.drafted_term
    names_in_use = {term.name for term in current_rubric(project).rubric.terms}
    page = Paginator(shown_failures(problem), _EXAMPLES_PER_PAGE).get_page(request.GET.get("page"))
    examples = examples_of(page)
    blind_pks = blind_trace_ids(request, [example.trace.pk for example in examples])
    context = {
        "problem": problem,
        "summary": summary_of(problem),
        "is_changing": any(job and job.active for job in (search, fix_job)),
        "fix_job": fix_job,
        "is_fixing": problem.state == ProblemState.FIXING,
        "term": term,
        "term_is_in_use": term and term.name in names_in_use,
        "has_own_judge": has_own_judge(project),
        "run": project.runs.filter(created_at__gte=problem.state_since).order_by("pk").last(),
        "rates": problem.rates.select_related("release"),
        "page": page,
        # To be listed here would tell a blind second reviewer the first one's verdict.
        "examples": [example for example in examples if example.trace.pk not in blind_pks],
        "has_hidden_examples": bool(blind_pks),
        "hidden_reasons": _hidden_reasons(request, examples),
        "others": project.problems.exclude(pk=pk),
        "longest_name": LONGEST_NAME,
    }
    template = "problems/problem.html#status" if request.htmx else "problems/problem.html"
    return render(request, template, context)


def _hidden_reasons(request: PageRequest, examples: list[Example]) -> set[int]:
    """Return the judges' labels whose words would sway the verdicts that measure those judges."""
    if request.can_admin:
        return set()
    return {
        example.label.pk
        for example in examples
        if example.label.source == Source.JUDGE
        and example.label not in unbiasing(example.trace.labels.all(), request)
    }


def _button_view(action: Callable[..., object]) -> View:
    """Make the view of a reviewer's button that applies `action` to a problem."""

    @project_view(Role.REVIEWER)
    @require_POST
    def view(request: PageRequest, pk: int) -> HttpResponse:
        action(problem=_problem_or_404(request, pk), actor=request.user.username)
        return redirect("problem", request.project, pk)

    return view


fix = _button_view(actions.start_fix)
dismiss = _button_view(actions.dismiss)
reopen = _button_view(actions.reopen)


@project_view(Role.REVIEWER)
@require_POST
def rename(request: PageRequest, pk: int) -> HttpResponse:
    problem = _problem_or_404(request, pk)
    actions.rename(problem=problem, name=request.POST.get("name", ""), actor=request.user.username)
    return redirect("problem", request.project, pk)


@project_view(Role.REVIEWER)
@require_POST
def merge(request: PageRequest, pk: int) -> HttpResponse:
    problem = _problem_or_404(request, pk)
    into = request.project.problems.filter(pk=number_in(request.POST.get("into", ""))).first()
    if into is None:
        raise UserError("Choose the problem to merge this one into.")
    actions.merge(problem=problem, into=into, actor=request.user.username)
    messages.success(request, "The two problems are now one.")
    return redirect("problem", request.project, into.pk)


@project_view(Role.REVIEWER)
@require_POST
def split(request: PageRequest, pk: int) -> HttpResponse:
    """Split off the ticked examples, or with `by_similarity` let the problem divide itself."""
    problem = _problem_or_404(request, pk)
    failure_pks = [number_in(text) for text in request.POST.getlist("example")]
    if not failure_pks and "by_similarity" not in request.POST:
        raise UserError("Tick the examples that are to become a problem of their own.")
    new = actions.split(problem=problem, failure_pks=failure_pks, actor=request.user.username)
    return redirect("problem", request.project, new.pk)


@project_view(Role.REVIEWER)
@require_safe
def edit_term(request: PageRequest, pk: int) -> HttpResponse:
    """Open the rubric's editor on the version in use with the drafted term. Nothing is saved."""
    term = _problem_or_404(request, pk).drafted_term
    if term is None:
        raise UserError("This problem has no drafted term: press Fix this.")
    version = current_rubric(request.project)
    terms = list(version.terms)
    if all(stored["name"] != term.name for stored in terms):
        terms.append(term.model_dump(exclude_none=True))
    formset = TermFormSet(initial=[form_values_of(stored) for stored in terms])
    return render_editor(request, Draft(formset, based_on=version.number))
