"""The page on which the installation's admin sees and revokes the installation's keys."""

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse, HttpResponseNotAllowed
from django.shortcuts import get_object_or_404, redirect, render

from webapp.projects.access import PageRequest
from webapp.projects.installation_keys import project_keys_of, revoke_installation_key
from webapp.projects.models import InstallationKey


@login_required
def key_list(request: PageRequest) -> HttpResponse:
    if not request.user.is_superuser:
        raise PermissionDenied
    keys = [(key, project_keys_of(key)) for key in InstallationKey.objects.order_by("-pk")]
    return render(request, "projects/installation_keys.html", {"keys": keys})


@login_required
def revoke_key(request: PageRequest, pk: int) -> HttpResponse:
    if not request.user.is_superuser:
        raise PermissionDenied
    if request.method != "POST":
        return HttpResponseNotAllowed(["POST"])

    key = get_object_or_404(InstallationKey, pk=pk)
    revoke_installation_key(
        key=key,
        with_project_keys="with_project_keys" in request.POST,
        actor=request.user.username,
    )
    messages.success(request, f"Revoked {key.name}.")
    return redirect("installation-keys")
