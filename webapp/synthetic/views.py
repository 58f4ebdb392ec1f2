"""The page on which synthetic tasks are generated and reviewed."""

from django.core.paginator import Paginator
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from learning.errors import UserError
from webapp.projects.access import PageRequest, number_in, project_view
from webapp.projects.models import Role
from webapp.prompts.views import submit
from webapp.synthetic import actions, forms

_PAGE_SIZE = 50


def _tasks_page(request: PageRequest, form: forms.GenerationForm) -> HttpResponse:
    tasks = request.project.synthetic_tasks.order_by("-pk")
    page = Paginator(tasks, _PAGE_SIZE).get_page(request.GET.get("page"))
    context = {
        "form": form,
        "tasks": page,
        "job": request.project.generationjobs.defer("document").last(),
    }
    return render(request, "synthetic/tasks.html", context)


@project_view(Role.VIEWER)
def synthetic(request: PageRequest) -> HttpResponse:
    return _tasks_page(request, forms.GenerationForm())


@project_view(Role.ADMIN)
@require_POST
def write(request: PageRequest) -> HttpResponse:
    """Start a job that generates tasks."""
    form = forms.GenerationForm(request.POST, request.FILES)
    if submit(request, form, actions.start_generation):
        return redirect("synthetic", request.project)
    return _tasks_page(request, form)


@project_view(Role.REVIEWER)
@require_POST
def review(request: PageRequest, pk: int) -> HttpResponse:
    """Accept or reject a task, and go back to its place on the page."""
    task = get_object_or_404(request.project.synthetic_tasks, pk=pk)
    form = forms.ReviewForm(request.POST)
    if not form.is_valid():
        raise UserError("Accept the task, or reject it.")
    actions.review_task(
        task=task,
        asked=form.cleaned_data["request"],
        actor=request.user.username,
    )

    page_url = reverse("synthetic", args=[request.project])
    page_number = number_in(request.POST.get("page", ""), 1)
    return redirect(f"{page_url}?page={page_number}#task-{pk}")
