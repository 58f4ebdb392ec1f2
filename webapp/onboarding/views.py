"""The list of a user's projects, with the form that creates one."""

from django.contrib.auth.decorators import login_required
from django.http import HttpResponse
from django.shortcuts import render

from learning.errors import UserError
from webapp.onboarding.actions import start_project
from webapp.projects.access import PageRequest, projects_of
from webapp.projects.forms import ProjectForm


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
