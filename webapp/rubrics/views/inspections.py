"""Starts, shows and cancels a rubric's trials, probes and suite checks."""

from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.rubrics import actions
from webapp.rubrics.models import Inspection
from webapp.rubrics.views.editor import INSPECTION_KINDS, Draft, draft_view, render_editor
from webapp.rubrics.views.saving import validated_rubric


@draft_view
def start(request: PageRequest, draft: Draft, kind: str) -> HttpResponse:
    """Start an inspection of the draft, and show its progress above the editor."""
    job = actions.start_inspection(
        _model_of(kind),
        project=request.project,
        rubric=validated_rubric(request, draft),
        actor=request.user.username,
    )
    return render_editor(request, draft, job=job)


@project_view(Role.VIEWER)
def card(request: PageRequest, kind: str, pk: int) -> HttpResponse:
    """Show an inspection's card, which asks for itself again until the job has ended."""
    job = get_object_or_404(_model_of(kind), project=request.project, pk=pk)
    return render(request, "rubrics/_inspection.html", {"job": job})


@project_view(Role.REVIEWER)
@require_POST
def cancel(request: PageRequest, kind: str, pk: int) -> HttpResponse:
    """Cancel an inspection, and show its card."""
    job = get_object_or_404(_model_of(kind), project=request.project, pk=pk)
    job.cancel()
    job.refresh_from_db()
    return render(request, "rubrics/_inspection.html", {"job": job})


@project_view(Role.REVIEWER)
@require_POST
def remove_hack(request: PageRequest, pk: int) -> HttpResponse:
    """Take a confirmed hack out of the suite."""
    hack = get_object_or_404(request.project.hacks, pk=pk)
    actions.remove_hack(hack=hack, actor=request.user.username)
    return redirect("rubric", request.project)


def _model_of(kind: str) -> type[Inspection]:
    if kind not in INSPECTION_KINDS:
        raise Http404
    return INSPECTION_KINDS[kind]
