from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from learning.formats.json_values import storable_text
from webapp.deployments.models import champion_of
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.releases import actions


@project_view(Role.VIEWER)
def release_list(request: PageRequest) -> HttpResponse:
    context = {
        "releases": request.project.releases.select_related("champion", "challenger"),
        "candidates": request.project.candidates.select_related("adapter").order_by("-pk"),
        "champion": champion_of(request.project),
    }
    return render(request, "releases/list.html", context)


@project_view(Role.VIEWER)
def release_page(request: PageRequest, number: int) -> HttpResponse:
    release = get_object_or_404(request.project.releases, number=number)
    context = {"release": release}
    return render(request, f"releases/release.html{'#status' if request.htmx else ''}", context)


@project_view(Role.ADMIN)
@require_POST
def open_(request: PageRequest) -> HttpResponse:
    name = storable_text(request.POST.get("challenger", ""))
    challenger = get_object_or_404(request.project.candidates, name=name)
    release = actions.open_release(challenger=challenger, actor=request.user.username)
    return redirect("release", request.project, release.number)


@project_view(Role.ADMIN)
@require_POST
def promote(request: PageRequest, number: int) -> HttpResponse:
    release = get_object_or_404(request.project.releases, number=number)
    actions.promote(release=release, actor=request.user.username)
    return redirect("release", request.project, number)


@project_view(Role.ADMIN)
@require_POST
def stop(request: PageRequest, number: int) -> HttpResponse:
    release = get_object_or_404(request.project.releases, number=number)
    actions.stop_release(release=release, actor=request.user.username)
    return redirect("release", request.project, number)
