"""The page on which an admin edits or optimises the system prompt, or adds best-of-n."""

from collections.abc import Callable
from typing import Any

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from webapp.core.request_form import RequestForm
from webapp.projects.access import PageRequest, number_in, project_view
from webapp.projects.models import Role
from webapp.prompts import actions, forms
from webapp.prompts.current_prompt import prompt_of, prompts_sent
from webapp.prompts.variants import add_variant, candidate_or_champion


def submit(request: PageRequest, form: RequestForm, action: Callable[..., Any]) -> Any:
    """Perform an action with a form's request. If it is refused, the form shows why."""
    project = request.project
    actor = request.user.username
    return form.attempt(lambda asked: action(project=project, asked=asked, actor=actor))


def prompts_page(request: PageRequest, **refused_forms: RequestForm) -> HttpResponse:
    """Render the page, with any refused form in the place of its empty one."""
    project = request.project
    candidate = candidate_or_champion(project, request.GET.get("candidate", ""))
    trial_id = number_in(request.GET.get("trial", ""))
    trial = project.prompttrials.filter(pk=trial_id).first()
    if trial:
        initial = {"candidate": trial.candidate.name, "system_prompt": trial.prompt}
    else:
        initial = {"candidate": candidate.name, "system_prompt": prompt_of(candidate)}

    context = {
        "prompt_form": forms.PromptForm(project, initial=initial),
        "optimisation_form": forms.OptimisationForm(project, prefix="optimise"),
        "selection_form": forms.SelectionForm(project, prefix="select"),
        "trial": trial,
        "prompts_sent": len(prompts_sent(candidate)),
        "optimisation": project.optimisations.last(),
    }
    return render(request, "prompts/prompts.html", context | refused_forms)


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
    return redirect("leaderboard", request.project)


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
