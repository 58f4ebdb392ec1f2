"""The page on which an admin edits or optimises the system prompt, or adds best-of-n."""

from collections.abc import Callable
from typing import Any

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from learning.types.system_prompt import SystemPrompt, parse_template, placeholder, tidied
from webapp.core.request_form import RequestForm
from webapp.deployments.app_prompt import RecentPrompts
from webapp.deployments.models import Candidate
from webapp.projects.access import PageRequest, number_in, project_view
from webapp.projects.models import Role
from webapp.prompts import actions, forms
from webapp.prompts.current_prompt import starting_prompt
from webapp.prompts.requests import TrialRequest, VariantRequest
from webapp.prompts.variants import add_variant, candidate_or_champion

_EXAMPLES_SHOWN = 2


def submit(request: PageRequest, form: RequestForm, action: Callable[..., Any]) -> Any:
    """Perform an action with a form's request. If it is refused, the form shows why."""
    project = request.project
    actor = request.user.username
    return form.attempt(lambda asked: action(project=project, asked=asked, actor=actor))


def prompts_page(request: PageRequest, **refused_forms: RequestForm) -> HttpResponse:
    """Render the page, with any refused form in the place of its empty one."""
    project = request.project
    recent = RecentPrompts(project)
    trial_id = number_in(request.GET.get("trial", ""))
    trial = project.prompttrials.filter(pk=trial_id).first()
    if trial:
        candidate = trial.candidate
        prompt = SystemPrompt(trial.prompt, trial.app_prompt or recent.template())
    else:
        name = request.POST.get("candidate") or request.GET.get("candidate", "")
        candidate = candidate_or_champion(project, name)
        prompt = starting_prompt(candidate, recent)

    initial = {
        "candidate": candidate.name,
        "system_prompt": prompt.text,
        "app_prompt": prompt.app_prompt,
        "drops_variables": trial is not None and _drops_variables(prompt),
    }
    prompt_form = refused_forms.get("prompt_form") or forms.PromptForm(project, initial=initial)
    app_prompt = tidied(prompt_form["app_prompt"].value() or "")
    based_on = {"candidate": candidate.name}

    context = {
        "candidate": candidate,
        "candidates": project.candidates.listed().order_by("-pk"),
        "prompt_form": prompt_form,
        "variables": _examples_by_placeholder(recent, app_prompt),
        "traces_read": len(recent.texts),
        "misfits": recent.count_misfits(app_prompt),
        "candidate_misfits": recent.count_misfits(candidate.app_prompt),
        "optimisation_form": forms.OptimisationForm(project, prefix="optimise", initial=based_on),
        "selection_form": forms.SelectionForm(project, prefix="select", initial=based_on),
        "trial": trial,
        "optimisation": project.optimisations.last(),
    }
    return render(request, "prompts/prompts.html", context | refused_forms)


def _drops_variables(prompt: SystemPrompt) -> bool:
    return len(prompt.variables) < len(parse_template(prompt.app_prompt or "").variables)


def _examples_by_placeholder(recent: RecentPrompts, app_prompt: str) -> dict[str, list[str]]:
    """Return a few of the values that each variable has had."""
    all_values = recent.values(app_prompt)
    examples = {}
    for name in parse_template(app_prompt).variables:
        distinct = dict.fromkeys(values[name] for values in all_values)
        examples[placeholder(name)] = list(distinct)[:_EXAMPLES_SHOWN]
    return examples


@project_view(Role.ADMIN)
def prompts(request: PageRequest) -> HttpResponse:
    """Show the page. A POST starts a trial of the edited prompt."""
    if request.method != "POST":
        return prompts_page(request)

    form = forms.PromptForm(request.project, request.POST)
    trial = submit(request, form, actions.start_trial)
    if trial is None:
        return prompts_page(request, prompt_form=form)
    page_url = reverse("prompts", args=[request.project])
    return redirect(f"{page_url}?trial={trial.pk}")


@project_view(Role.ADMIN)
@require_POST
def save(request: PageRequest) -> HttpResponse:
    """Save the edited prompt as a candidate, which answers no user until it is sent to the gate."""
    project = request.project

    def add(asked: TrialRequest) -> Candidate:
        variant = VariantRequest(**asked.model_dump())
        return add_variant(project=project, asked=variant, actor=request.user.username)

    form = forms.PromptForm(project, request.POST)
    candidate = form.attempt(add)
    if candidate is None:
        return prompts_page(request, prompt_form=form)
    messages.success(
        request, f"Saved as {candidate}. It answers no user yet: compare it, and then send it on."
    )
    return _to_leaderboard(candidate)


def _to_leaderboard(candidate: Candidate) -> HttpResponse:
    page_url = reverse("leaderboard", args=[candidate.project])
    return redirect(f"{page_url}?candidate={candidate.name}")


@project_view(Role.ADMIN)
@require_POST
def optimise(request: PageRequest) -> HttpResponse:
    """Start a search for a better prompt."""
    form = forms.OptimisationForm(request.project, request.POST, prefix="optimise")
    job = submit(request, form, actions.start_optimisation)
    if job is None:
        return prompts_page(request, optimisation_form=form)
    page_url = reverse("prompts", args=[request.project])
    return redirect(f"{page_url}#optimisation")


@project_view(Role.ADMIN)
@require_POST
def add_selection(request: PageRequest) -> HttpResponse:
    """Add a candidate that picks its reply among several samples."""
    form = forms.SelectionForm(request.project, request.POST, prefix="select")
    candidate = submit(request, form, add_variant)
    if candidate is None:
        return prompts_page(request, selection_form=form)
    messages.success(request, f"Added {candidate}. Compare it here to see its latency and cost.")
    return _to_leaderboard(candidate)


@project_view(Role.ADMIN)
@require_POST
def cancel(request: PageRequest, kind: str, pk: int) -> HttpResponse:
    """Cancel a job that asks a candidate, and go back to that job's page."""
    project = request.project
    # The keys are part of the address.
    jobs_and_page_by_kind: dict[str, tuple[Any, str]] = {
        "trial": (project.prompttrials, "prompts"),
        "optimisation": (project.optimisations, "prompts"),
        "writing": (project.generationjobs, "synthetic"),
        "board": (project.leaderboards, "leaderboard"),
    }
    if kind not in jobs_and_page_by_kind:
        raise Http404

    jobs, page = jobs_and_page_by_kind[kind]
    get_object_or_404(jobs, pk=pk).cancel()
    return redirect(page, project)
