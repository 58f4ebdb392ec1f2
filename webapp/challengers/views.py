from collections.abc import Callable
from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.db import transaction
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from learning.errors import UserError
from webapp.challengers import actions, forms
from webapp.challengers.current_prompt import prompt_of, prompts_sent
from webapp.challengers.requests import TrialRequest, VariantRequest
from webapp.deployments.models import candidate_named, champion_of
from webapp.projects.access import PageRequest, number_in, project_view
from webapp.projects.models import Role
from webapp.projects.request_form import RequestForm
from webapp.releases.actions import open_release
from webapp.releases.models import Release

_PAGE = 50


def _submit(request: PageRequest, form: RequestForm, action: Callable[..., Any]) -> Any:
    return form.attempt(
        lambda it: action(project=request.project, asked=it, actor=request.user.username)
    )


@transaction.atomic
def _to_the_gate(*, project: Any, asked: TrialRequest, actor: str) -> Release:
    variant = VariantRequest(**asked.model_dump())
    challenger = actions.add_variant(project=project, asked=variant, actor=actor)
    return open_release(challenger=challenger, actor=actor)


def _page(request: PageRequest, **bound: RequestForm) -> HttpResponse:
    project, name = request.project, request.GET.get("candidate")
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
    return render(request, "challengers/prompts.html", context | bound)


@project_view(Role.ADMIN)
def prompts(request: PageRequest) -> HttpResponse:
    if request.method != "POST":
        return _page(request)
    project, form = request.project, forms.PromptForm(request.project, request.POST)
    if "gate" in request.POST:
        if release := _submit(request, form, _to_the_gate):
            return redirect("release", project, release.number)
    elif trial := _submit(request, form, actions.start_trial):
        return redirect(f"{reverse('prompts', args=[project])}?trial={trial.pk}")
    return _page(request, prompt_form=form)


@project_view(Role.ADMIN)
@require_POST
def optimise(request: PageRequest) -> HttpResponse:
    form = forms.OptimisationForm(request.project, request.POST, prefix="optimise")
    if _submit(request, form, actions.start_optimisation):
        return redirect(f"{reverse('prompts', args=[request.project])}#optimisation")
    return _page(request, optimisation_form=form)


@project_view(Role.ADMIN)
@require_POST
def add_selection(request: PageRequest) -> HttpResponse:
    form = forms.SelectionForm(request.project, request.POST, prefix="select")
    if added := _submit(request, form, actions.add_variant):
        messages.success(request, f"Added {added}. Compare it here to see its latency and cost.")
        return redirect("leaderboard", request.project)
    return _page(request, selection_form=form)


@project_view(Role.ADMIN)
@require_POST
def cancel(request: PageRequest, kind: str, pk: int) -> HttpResponse:
    project = request.project
    kinds: dict[str, tuple[Any, str]] = {
        "trial": (project.prompttrials, "prompts"),
        "optimisation": (project.optimisations, "prompts"),
        "writing": (project.writings, "synthetic"),
        "board": (project.boards, "leaderboard"),
    }
    if kind not in kinds:
        raise Http404
    get_object_or_404(kinds[kind][0], pk=pk).cancel()
    return redirect(kinds[kind][1], project)


def _tasks_page(request: PageRequest, form: forms.WritingForm) -> HttpResponse:
    tasks = request.project.synthetic_tasks.order_by("-pk")
    page = Paginator(tasks, _PAGE).get_page(request.GET.get("page"))
    context = {
        "form": form,
        "tasks": page,
        "job": request.project.writings.defer("document").last(),
    }
    return render(request, "challengers/synthetic.html", context)


@project_view(Role.VIEWER)
def synthetic(request: PageRequest) -> HttpResponse:
    return _tasks_page(request, forms.WritingForm())


@project_view(Role.ADMIN)
@require_POST
def write(request: PageRequest) -> HttpResponse:
    if _submit(
        request, form := forms.WritingForm(request.POST, request.FILES), actions.start_writing
    ):
        return redirect("synthetic", request.project)
    return _tasks_page(request, form)


@project_view(Role.REVIEWER)
@require_POST
def review(request: PageRequest, pk: int) -> HttpResponse:
    task = get_object_or_404(request.project.synthetic_tasks, pk=pk)
    if not (form := forms.ReviewForm(request.POST)).is_valid():
        raise UserError("Accept the task, or reject it.")
    actions.review_task(task=task, asked=form.cleaned_data["request"], actor=request.user.username)
    page = number_in(request.POST.get("page", ""), 1)
    return redirect(f"{reverse('synthetic', args=[request.project])}?page={page}#task-{pk}")
