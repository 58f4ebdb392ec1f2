"""The settings page, which edits a project's preferences and its release rule."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from learning.errors import UserError
from webapp.projects import actions
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.releases.preferences_form import PreferencesForm
from webapp.releases.rule import preferences_of


@project_view(Role.ADMIN)
def settings_page(request: PageRequest) -> HttpResponse:
    if request.method != "POST":
        return _render(request, PreferencesForm.showing(preferences_of(request.project)))

    form = PreferencesForm(request.POST)
    if not form.is_valid():
        return _render(request, form)
    try:
        actions.set_preferences(
            project=request.project,
            preferences=form.preferences,
            actor=request.user.username,
        )
    except UserError as error:
        form.add_error("release_webhook", str(error))
        return _render(request, form)

    messages.success(request, "Saved. A release under way keeps the rule it began with.")
    return redirect("settings", request.project)


def _render(request: PageRequest, form: PreferencesForm) -> HttpResponse:
    return render(request, "releases/preferences.html", {"preferences_form": form})
