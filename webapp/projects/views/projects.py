from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.paginator import Paginator
from django.db import DatabaseError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render

from learning.errors import UserError
from learning.formats.json_values import storable_text
from webapp.onboarding import start_project
from webapp.projects import actions
from webapp.projects.access import PageRequest, project_view, projects_of
from webapp.projects.forms import ProjectForm
from webapp.projects.models import Project, Role
from webapp.projects.preferences_form import PreferencesForm


def health(request: HttpRequest) -> HttpResponse:
    try:
        Project.objects.exists()
    except DatabaseError:
        return JsonResponse({"status": "the database is away"}, status=503)
    return JsonResponse({"status": "ok"})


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
    return render(request, "projects/list.html", context)


@project_view(Role.ADMIN)
def settings_page(request: PageRequest) -> HttpResponse:
    form = PreferencesForm.showing(request.project.preferences)
    if request.method == "POST" and (form := PreferencesForm(request.POST)).is_valid():
        try:
            actions.set_preferences(
                project=request.project, preferences=form.preferences, actor=request.user.username
            )
        except UserError as error:
            form.add_error("release_webhook", str(error))
        else:
            messages.success(request, "Saved. A release under way keeps the rule it began with.")
            return redirect("settings", request.project)
    return render(request, "projects/settings.html", {"preferences_form": form})


@project_view(Role.ADMIN)
def audit_log(request: PageRequest) -> HttpResponse:
    entries = request.project.audit_log.order_by("-pk")
    actor, action = (storable_text(request.GET.get(it, "")).strip() for it in ("actor", "action"))
    found = entries.filter(actor__icontains=actor, action__icontains=action)
    page = Paginator(found, 100).get_page(request.GET.get("page"))
    return render(request, "projects/audit.html", {"entries": page})
