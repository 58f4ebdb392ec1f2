"""The switch that lets end users' thumbs train."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.training.thumbs import train_on_thumbs


@project_view(Role.ADMIN)
@require_POST
def turn_on(request: PageRequest) -> HttpResponse:
    """Let end users' thumbs train from the next run on."""
    train_on_thumbs(project=request.project, actor=request.user.username)

    # Beside a forecast, leaving the page would lose what was typed into the run's form.
    if request.htmx:
        return render(request, "training/_thumbs_switch.html", {"thumbs_train": True})

    messages.success(
        request, "End users' thumbs train from the next run on. Settings can turn them off again."
    )
    return redirect("runs", request.project)
