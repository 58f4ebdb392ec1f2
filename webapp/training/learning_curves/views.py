"""A learning curve's page, and the buttons that start and cancel one."""

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.training.learning_curves.actions import cancel_learning_curve, start_learning_curve
from webapp.training.learning_curves.plot import plot_as_json
from webapp.training.learning_curves.verdicts import verdict_in_words

_OTHER_CURVES_SHOWN = 10


@project_view(Role.ADMIN)
@require_POST
def start(request: PageRequest) -> HttpResponse:
    """Start a learning curve with the default settings."""
    curve = start_learning_curve(project=request.project, actor=request.user.username)
    return redirect("learning-curve", request.project, curve.pk)


@project_view(Role.VIEWER)
def curve_page(request: PageRequest, pk: int) -> HttpResponse:
    """Show a learning curve. While it is active, htmx polls its status."""
    curves = request.project.learning_curves
    curve = get_object_or_404(curves, pk=pk)
    points = curve.parsed_points
    estimate = curve.parsed_estimate
    context = {
        "curve": curve,
        "points": points,
        "estimate": estimate,
        "conclusion": verdict_in_words(curve),
        "plot": plot_as_json(points, estimate) if points else "",
        "other_curves": curves.exclude(pk=pk)[:_OTHER_CURVES_SHOWN],
    }
    partial = "#status" if request.htmx else ""
    return render(request, f"training/learning_curve.html{partial}", context)


@project_view(Role.ADMIN)
@require_POST
def cancel(request: PageRequest, pk: int) -> HttpResponse:
    """Cancel a learning curve."""
    curve = get_object_or_404(request.project.learning_curves, pk=pk)
    cancel_learning_curve(curve=curve, actor=request.user.username)
    return redirect("learning-curve", request.project, pk)
