"""The page on which an admin corrects a candidate's model, and the button that removes one."""

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from webapp.deployments.forms import BaseModelCorrectionForm, ProviderCorrectionForm
from webapp.deployments.models import Candidate
from webapp.deployments.requests import ModelCorrection
from webapp.deployments.views import report_on_answer
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.releases import candidates


def _candidate_or_404(request: PageRequest, pk: int) -> Candidate:
    return get_object_or_404(request.project.candidates.listed(), pk=pk)


@project_view(Role.ADMIN)
def edit(request: PageRequest, pk: int) -> HttpResponse:
    """Show what can be corrected. A POST saves it, and says whether the model then answers."""
    candidate = _candidate_or_404(request, pk)
    form_type = ProviderCorrectionForm if candidate.endpoint.external else BaseModelCorrectionForm
    initial = {"model": candidate.model, "url": candidate.endpoint.replicas.all()[0].url}
    form = form_type(request.POST or None, initial=initial)

    def save(correction: ModelCorrection) -> None:
        actor = request.user.username
        candidates.correct_model(candidate=candidate, correction=correction, actor=actor)

    form.attempt(save)
    if form.is_valid():
        report_on_answer(request, candidate)
        return redirect("deployments", request.project)

    context = {
        "candidate": candidate,
        "form": form,
        "why_not_correctable": candidates.why_not_correctable(candidate),
        "why_not_removable": candidates.why_not_removable(candidate),
    }
    return render(request, "releases/candidate.html", context)


@project_view(Role.ADMIN)
@require_POST
def remove(request: PageRequest, pk: int) -> HttpResponse:
    candidate = _candidate_or_404(request, pk)
    candidates.remove_candidate(candidate=candidate, actor=request.user.username)
    messages.success(request, f"Removed {candidate}.")
    return redirect("releases", request.project)
