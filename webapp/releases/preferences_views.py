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
    form = PreferencesForm.showing(preferences_of(request.project))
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
    return render(request, "releases/preferences.html", {"preferences_form": form})
