"""The health check and the audit log."""

from django.core.paginator import Paginator
from django.db import DatabaseError
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render

from webapp.projects.access import PageRequest, project_view
from webapp.projects.actions import audit_entries
from webapp.projects.models import Project, Role


def health(request: HttpRequest) -> HttpResponse:
    try:
        Project.objects.exists()
    except DatabaseError:
        return JsonResponse({"status": "the database is away"}, status=503)
    return JsonResponse({"status": "ok"})


@project_view(Role.ADMIN)
def audit_log(request: PageRequest) -> HttpResponse:
    matching = audit_entries(
        request.project, actor=request.GET.get("actor", ""), action=request.GET.get("action", "")
    )
    page = Paginator(matching, 100).get_page(request.GET.get("page"))
    return render(request, "projects/audit.html", {"entries": page})
