"""Withdraws all the flags of a bulk action."""

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect
from django.template.defaultfilters import pluralize
from django.views.decorators.http import require_POST

from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role
from webapp.review.withdrawing import withdraw_bulk_flags


@project_view(Role.REVIEWER)
@require_POST
def withdraw_bulk(request: PageRequest, pk: int) -> HttpResponse:
    job = get_object_or_404(request.project.bulk_jobs, pk=pk)
    if job.author != request.user.username and not request.can_admin:
        raise PermissionDenied
    count = withdraw_bulk_flags(job=job, actor=request.user.username)
    messages.success(request, f"Withdrew {count:,} flag{pluralize(count)}.")
    return redirect("bulk-job", request.project, pk)
