from collections.abc import Callable
from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from learning.errors import UserError
from webapp.deployments.actions import set_promotion_paused
from webapp.deployments.models import candidate_named
from webapp.projects.access import PageRequest, View, number_in, project_view
from webapp.projects.models import Role
from webapp.releases import actions, blind, pins, time_estimate
from webapp.releases.held_out import WORN
from webapp.releases.models import Release
from webapp.releases.plots import interval_plot
from webapp.releases.rule import preferences_of
from webapp.releases.status import OPEN, Status


def _release(request: PageRequest, number: int) -> Release:
    return get_object_or_404(request.project.releases, number=number)


@project_view(Role.VIEWER)
def release_list(request: PageRequest) -> HttpResponse:
    project = request.project
    gated = project.releases.filter(status__in=[*OPEN, Status.PROMOTED, Status.ROLLED_BACK])
    context = {
        "releases": project.releases.select_related("champion", "challenger"),
        "candidates": project.candidates.select_related("adapter", "endpoint").order_by("-pk"),
        "champion": project.champion.candidate,
        "promoted": gated.filter(status=Status.PROMOTED).first(),
        "may_start": not gated.exists(),
        "rule": preferences_of(project).release_rule,
        "outlook": time_estimate.outlook(project, preferences_of(project).release_rule),
    }
    return render(request, "releases/list.html", context)


@project_view(Role.VIEWER)
def release_page(request: PageRequest, number: int) -> HttpResponse:
    release = _release(request, number)
    experiment = release.experiments.filter(active=True).first()
    context: dict[str, Any] = {
        "release": release,
        "experiment": experiment,
        "grading": experiment and experiment.gradings.exclude(error="").first(),
        "outlook": time_estimate.outlook_of(release),
        "worn": release.offline.get("earlier_challengers", 0) >= WORN,
        "can_roll_back": actions.can_roll_back(release),
        "overridable_to": actions.overridable_to(release),
        "votes": {stage: blind.votes_on(release, stage) for stage in ("offline", "shadow")},
        "undelivered": release.announcements.exclude(error="").last(),
    }
    for name in ("live", "holdback"):
        if history := getattr(release, name).get("history"):
            context[f"{name}_plot"] = interval_plot(history, release.rule.live_margin)
    if release.status == Status.ROLLED_BACK:
        others = request.project.candidates.exclude(pk=release.challenger_id)
        context["descendants"] = [it for it in others if it.tainted_by == release.challenger]
    return render(request, f"releases/release.html{'#status' if request.htmx else ''}", context)


@project_view(Role.ADMIN)
@require_POST
def open_(request: PageRequest) -> HttpResponse:
    challenger = candidate_named(request.project, request.POST.get("challenger", ""))
    release = actions.open_release(challenger=challenger, actor=request.user.username)
    return redirect("release", request.project, release.number)


def _button(action: Callable[..., None]) -> View:
    @project_view(Role.ADMIN)
    @require_POST
    def view(request: PageRequest, number: int) -> HttpResponse:
        action(release=_release(request, number), actor=request.user.username)
        return redirect("release", request.project, number)

    return view


promote = _button(actions.promote)
stop = _button(actions.stop_release)
go_live = _button(actions.end_shadow)
roll_back = _button(actions.roll_back)


@project_view(Role.ADMIN)
@require_POST
def override(request: PageRequest, number: int) -> HttpResponse:
    if (to := request.POST.get("to")) not in (Status.LIVE, Status.PROMOTED):
        raise UserError("Choose what to do in spite of the gate.")
    reason = request.POST.get("reason", "")[:2000]
    actor = request.user.username
    actions.override(release=_release(request, number), to=Status(to), reason=reason, actor=actor)
    return redirect("release", request.project, number)


@project_view(Role.REVIEWER)
@require_POST
def compare_blind(request: PageRequest, number: int) -> HttpResponse:
    blind.offer_regressions(release=_release(request, number))
    return redirect(f"{reverse('compare', args=[request.project])}?release={number}")


@project_view(Role.ADMIN)
@require_POST
def start_from(request: PageRequest) -> HttpResponse:
    candidate = candidate_named(request.project, request.POST.get("candidate", ""))
    actions.start_from(candidate=candidate, actor=request.user.username)
    return redirect("releases", request.project)


@project_view(Role.ADMIN)
@require_POST
def resume_promotion(request: PageRequest) -> HttpResponse:
    set_promotion_paused(project=request.project, paused=False, actor=request.user.username)
    return redirect("releases", request.project)


@project_view(Role.REVIEWER)
@require_POST
def pin(request: PageRequest, pk: int) -> HttpResponse:
    trace = get_object_or_404(request.project.traces, pk=pk)
    asked = pins.PinRequest(
        trace_id=trace.external_id, turn=number_in(request.POST.get("turn", ""))
    )
    pins.pin_case(project=request.project, asked=asked, actor=request.user.username)
    messages.success(request, "Pinned: every challenger must now pass this case.")
    return redirect("conversation", request.project, pk)


@project_view(Role.ADMIN)
@require_POST
def unpin(request: PageRequest, pk: int) -> HttpResponse:
    pins.unpin_case(pin=get_object_or_404(request.project.pins, pk=pk), actor=request.user.username)
    return redirect("releases", request.project)
