from collections.abc import Callable
from typing import Any

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from webapp.core.request_form import RequestForm
from webapp.deployments.models import candidate_named, champion_of
from webapp.projects.access import PageRequest, number_in, project_view
from webapp.projects.models import Role
from webapp.prompts import actions, forms
from webapp.prompts.current_prompt import prompt_of, prompts_sent


def submit(request: PageRequest, form: RequestForm, action: Callable[..., Any]) -> Any:
    return form.attempt(
        lambda it: action(project=request.project, asked=it, actor=request.user.username)
    )


def prompts_page(request: PageRequest, **bound: RequestForm) -> HttpResponse:
    project = request.project
    name = request.GET.get("candidate")
    shown = candidate_named(project, name) if name else champion_of(project)
    trial = project.prompttrials.filter(pk=number_in(request.GET.get("trial", ""))).first()
    initial = {"candidate": shown.name, "system_prompt": prompt_of(shown)}
    if trial:
        initial = {"candidate": trial.candidate.name, "system_prompt": trial.prompt}
    context = {
        "prompt_form": forms.PromptForm(project, initial=initial),
        "optimisation_form": forms.OptimisationForm(project, prefix="optimise"),
        "selection_form": forms.SelectionForm(project, prefix="select"),
        "trial": trial,
        "prompts_sent": len(prompts_sent(shown)),
        "optimisation": project.optimisations.last(),
    }
    return render(request, "prompts/prompts.html", context | bound)


@project_view(Role.ADMIN)
def prompts(request: PageRequest) -> HttpResponse:
    if request.method != "POST":
        return prompts_page(request)
    project = request.project
    form = forms.PromptForm(request.project, request.POST)
    if trial := submit(request, form, actions.start_trial):
        return redirect(f"{reverse('prompts', args=[project])}?trial={trial.pk}")
    return prompts_page(request, prompt_form=form)


@project_view(Role.ADMIN)
@require_POST
def optimise(request: PageRequest) -> HttpResponse:
    form = forms.OptimisationForm(request.project, request.POST, prefix="optimise")
    if submit(request, form, actions.start_optimisation):
        return redirect(f"{reverse('prompts', args=[request.project])}#optimisation")
    return prompts_page(request, optimisation_form=form)


@project_view(Role.ADMIN)
@require_POST
def add_selection(request: PageRequest) -> HttpResponse:
    form = forms.SelectionForm(request.project, request.POST, prefix="select")
    if added := submit(request, form, actions.add_variant):
        messages.success(request, f"Added {added}. Compare it here to see its latency and cost.")
        return redirect("leaderboard", request.project)
    return prompts_page(request, selection_form=form)


@project_view(Role.ADMIN)
@require_POST
def cancel(request: PageRequest, kind: str, pk: int) -> HttpResponse:
    project = request.project
    kinds: dict[str, tuple[Any, str]] = {
        "trial": (project.prompttrials, "prompts"),
        "optimisation": (project.optimisations, "prompts"),
        "writing": (project.generationjobs, "synthetic"),
        "board": (project.leaderboards, "leaderboard"),
    }
    if kind not in kinds:
        raise Http404
    get_object_or_404(kinds[kind][0], pk=pk).cancel()
    return redirect(kinds[kind][1], project)
