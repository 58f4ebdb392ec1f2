from django.db.models import Q
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, render

from webapp.deployments.downloads import adapter_download
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role


@project_view(Role.VIEWER)
def adapter_page(request: PageRequest, pk: int) -> HttpResponse:
    project = request.project
    adapter = get_object_or_404(project.adapters, pk=pk)
    rows = []
    for it in adapter.lineage():
        made = Q(candidate__adapter=it) | Q(warm_start__adapter=it)
        candidate = project.candidates.filter(adapter=it).first()
        rows.append(
            {"adapter": it, "candidate": candidate, "run": project.runs.filter(made).first()}
        )
    return render(request, "training/adapter.html", {"adapter": adapter, "rows": rows})


@project_view(Role.VIEWER)
def download(request: PageRequest, pk: int) -> HttpResponseBase:
    return adapter_download(get_object_or_404(request.project.adapters, pk=pk))
