"""An adapter's page, and its download."""

from dataclasses import dataclass

from django.db.models import Q
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, render

from webapp.deployments.downloads import adapter_download
from webapp.deployments.models import Adapter, Candidate
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Project, Role
from webapp.training.models import Run


@dataclass(frozen=True)
class _LineageRow:
    adapter: Adapter
    candidate: Candidate | None
    run: Run | None
    """None for the healthy checkpoint of a run that the hack watch stopped."""


def _lineage_row(project: Project, adapter: Adapter) -> _LineageRow:
    made_the_adapter = Q(candidate__adapter=adapter) | Q(warm_start__adapter=adapter)
    return _LineageRow(
        adapter=adapter,
        candidate=project.candidates.filter(adapter=adapter).first(),
        run=project.runs.filter(made_the_adapter).first(),
    )


@project_view(Role.VIEWER)
def adapter_page(request: PageRequest, pk: int) -> HttpResponse:
    """Show an adapter, with its ancestors and the runs that made them."""
    project = request.project
    adapter = get_object_or_404(project.adapters, pk=pk)
    lineage = [_lineage_row(project, ancestor) for ancestor in adapter.lineage()]
    context = {
        "adapter": adapter,
        "candidate": lineage[0].candidate,
        "lineage": lineage,
    }
    return render(request, "training/adapter.html", context)


@project_view(Role.VIEWER)
def download(request: PageRequest, pk: int) -> HttpResponseBase:
    """Send an adapter's peft folder as a zip file."""
    adapter = get_object_or_404(request.project.adapters, pk=pk)
    return adapter_download(adapter)
