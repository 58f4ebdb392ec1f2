"""The operator's page of queues, workers and failed jobs."""

from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpResponse, HttpResponseNotAllowed
from django.shortcuts import get_object_or_404, redirect, render

from learning.errors import UserError
from webapp.core import disk_full, spool
from webapp.core.jobs import job_kinds
from webapp.operations import failed_jobs, status
from webapp.projects.access import PageRequest


@login_required
def overview(request: PageRequest) -> HttpResponse:
    if not request.user.is_superuser:
        raise PermissionDenied
    context = {
        "queues": status.queues(),
        "scheduler": status.scheduler_runs(),
        "backlog": spool.longest_backlog_seconds(),
        "failed": failed_jobs.failed_jobs(),
    }
    return render(request, "operations/overview.html", context)


@login_required
def dismiss_loss(request: PageRequest) -> HttpResponse:
    """Take the warning of lost calls off every page, until more are lost."""
    if not request.user.is_superuser:
        raise PermissionDenied
    if request.method != "POST":
        return HttpResponseNotAllowed(["POST"])
    disk_full.dismiss_lost_calls()
    return redirect("operations")


@login_required
def retry(request: PageRequest, kind: str, pk: int) -> HttpResponse:
    if not request.user.is_superuser:
        raise PermissionDenied
    if request.method != "POST" or kind not in job_kinds():
        raise Http404
    try:
        job = get_object_or_404(job_kinds()[kind], pk=pk)
        failed_jobs.retry_job(job=job, actor=request.user.username)
        messages.success(request, "It is queued again.")
    except UserError as error:
        messages.error(request, str(error))
    return redirect("operations")
