"""The list of a user's projects, with the form that creates one, and a project's home page."""

from django.contrib.auth.decorators import login_required
from django.http import HttpResponse
from django.shortcuts import render

from learning.errors import UserError
from webapp.evals.overview import quality_context
from webapp.onboarding.actions import start_project
from webapp.onboarding.next_step import next_step
from webapp.onboarding.progress import progress_of
from webapp.onboarding.stages import stages_of
from webapp.projects.access import PageRequest, project_view, projects_of
from webapp.projects.forms import ProjectForm
from webapp.projects.models import Role


@project_view(Role.VIEWER)
def overview(request: PageRequest) -> HttpResponse:
    """Show the next step, each stage of the loop, and the quality of the traffic."""
    progress = progress_of(request.project)
    step = next_step(progress)
    has_role = {Role.VIEWER: True, Role.REVIEWER: request.can_review, Role.ADMIN: request.can_admin}
    context = {
        "step": step,
        "may_take_step": has_role[step.needs],
        "stages": stages_of(progress),
        "open_problems": progress.open_problems,
        "has_traffic": bool(progress.traces),
    }
    if progress.traces:
        context |= quality_context(request.project, request.GET)
    return render(request, "onboarding/overview.html", context)


@login_required
def project_list(request: PageRequest) -> HttpResponse:
    form = ProjectForm(request.POST or None)
    if request.user.is_superuser and form.is_valid():
        try:
            project, key = start_project(**form.cleaned_data, actor=request.user.username)
        except UserError as error:
            form.add_error("name", str(error))
        else:
            return render(request, "projects/new_key.html", {"project": project, "key": key})
    context = {"projects": projects_of(request.user), "form": form}
    return render(request, "onboarding/projects.html", context)
