from django import forms
from django.contrib import messages
from django.contrib.auth import login
from django.contrib.auth.decorators import login_required
from django.db import DatabaseError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from learning.errors import UserError
from webapp.onboarding import start_project
from webapp.projects import actions
from webapp.projects.access import PageRequest, project_view, projects_of
from webapp.projects.forms import AccountForm, KeyForm, MemberForm, ProjectForm
from webapp.projects.models import Project, Role
from webapp.projects.preferences_form import PreferencesForm


def health(request: HttpRequest) -> HttpResponse:
    try:
        Project.objects.exists()
    except DatabaseError:
        return JsonResponse({"status": "the database is away"}, status=503)
    return JsonResponse({"status": "ok"})


def first_admin(request: HttpRequest, token: str) -> HttpResponse:
    if not actions.is_setup_token(token):
        return render(request, "projects/setup.html", status=410)
    form = AccountForm(request.POST or None)
    if form.is_valid():
        login(request, actions.create_first_admin(token=token, **form.cleaned_data))
        return redirect("projects")
    return render(request, "projects/setup.html", {"form": form})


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


def _settings(request: PageRequest, **bound: forms.Form) -> HttpResponse:
    context = {
        "preferences_form": PreferencesForm.showing(request.project.preferences),
        "key_form": KeyForm(),
        "member_form": MemberForm(),
        "keys": request.project.keys.filter(revoked_at=None).order_by("pk"),
        "members": request.project.memberships.select_related("user").order_by("pk"),
    }
    return render(request, "projects/settings.html", context | bound)


@project_view(Role.ADMIN)
def settings_page(request: PageRequest) -> HttpResponse:
    if request.method != "POST":
        return _settings(request)
    form = PreferencesForm(request.POST)
    if not form.is_valid():
        return _settings(request, preferences_form=form)
    actions.set_preferences(
        project=request.project, preferences=form.preferences, actor=request.user.username
    )
    messages.success(request, "Saved. A release that is under way keeps the rule it began with.")
    return redirect("settings", request.project)


@project_view(Role.ADMIN)
@require_POST
def add_key(request: PageRequest) -> HttpResponse:
    form = KeyForm(request.POST)
    if not form.is_valid():
        return _settings(request, key_form=form)
    key = actions.create_api_key(
        project=request.project, actor=request.user.username, **form.cleaned_data
    )
    return render(request, "projects/new_key.html", {"project": request.project, "key": key})


@project_view(Role.ADMIN)
@require_POST
def revoke_key(request: PageRequest, pk: int) -> HttpResponse:
    key = get_object_or_404(request.project.keys, pk=pk)
    actions.revoke_api_key(key=key, actor=request.user.username)
    return redirect("settings", request.project)


@project_view(Role.ADMIN)
@require_POST
def add_member(request: PageRequest) -> HttpResponse:
    form = MemberForm(request.POST)
    if form.is_valid():
        try:
            actions.set_member(
                project=request.project, actor=request.user.username, **form.cleaned_data
            )
            return redirect("settings", request.project)
        except UserError as error:
            form.add_error("password", str(error))
    return _settings(request, member_form=form)
