"""The pages of the releases, and the buttons on them."""

from collections.abc import Callable

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from learning.errors import UserError
from webapp.core.jobs import State
from webapp.deployments.actions import set_promotion_paused
from webapp.deployments.app_prompt import RecentPrompts
from webapp.deployments.models import Candidate, candidate_named
from webapp.projects.access import PageRequest, View, number_in, project_view
from webapp.projects.models import Role
from webapp.releases import actions, blind_review, first_champion, pins
from webapp.releases.live.display import display_experiment
from webapp.releases.live.time_estimate import estimate_for_release, estimate_live_test
from webapp.releases.models import Release
from webapp.releases.offline.held_out import OVERUSED_AT
from webapp.releases.rule import preferences_of
from webapp.releases.status import Status


def _release_or_404(request: PageRequest, number: int) -> Release:
    return get_object_or_404(request.project.releases, number=number)


@project_view(Role.VIEWER)
def release_list(request: PageRequest) -> HttpResponse:
    project = request.project
    rule = preferences_of(project).release_rule
    champion = project.champion.candidate
    recent_prompts = RecentPrompts(project)
    listed = project.candidates.listed()
    candidates = list(listed.select_related("adapter", "endpoint").order_by("-pk"))
    possible_first_champions = []
    if request.can_admin and first_champion.can_set_first_champion(project):
        possible_first_champions = [
            candidate for candidate in candidates if not first_champion.is_derived(candidate)
        ]
    context = {
        "releases": project.releases.select_related("champion", "challenger"),
        "last_promotion": project.releases.filter(status=Status.PROMOTED).first(),
        "champion": champion,
        "misfits": recent_prompts.count_misfits(champion.app_prompt),
        "traces_read": len(recent_prompts.texts) if champion.app_prompt else 0,
        "waiting_runs": project.runs.filter(state=State.DONE, for_gate=True).order_by("number"),
        "candidates": candidates,
        "possible_first_champions": possible_first_champions,
        "pins": project.pins.all(),
        "rule": rule,
        "estimate": estimate_live_test(project, rule),
    }
    return render(request, "releases/list.html", context)


@project_view(Role.VIEWER)
def release_page(request: PageRequest, number: int) -> HttpResponse:
    """Show a release with the evidence of each stage. htmx polls for the part that changes."""
    release = _release_or_404(request, number)
    experiment = release.experiments.filter(active=True).first()
    failed_grading = experiment.gradings.exclude(error="").first() if experiment else None
    offline = release.offline_evidence
    overridable_to = actions.overridable_to(release)
    overrides = ",".join(overridable_to)
    context = {
        "release": release,
        "experiment": experiment,
        "is_changing": bool(experiment) or release.status in (Status.OFFLINE, Status.SHADOW),
        "estimate": estimate_for_release(release),
        "offline": offline,
        "offline_votes": blind_review.count_votes(release, "offline"),
        "tasks_are_overused": offline.earlier_challengers >= OVERUSED_AT,
        "shadow": release.shadow_evidence,
        "shadow_votes": blind_review.count_votes(release, "shadow"),
        "live": display_experiment(release, release.live_evidence),
        "holdback": display_experiment(release, release.holdback_evidence),
        "failed_grading": failed_grading,
        "failed_announcement": release.announcements.exclude(error="").last(),
        "can_roll_back": actions.can_roll_back(release),
        "overridable_to": overridable_to,
        "overrides": overrides,
        "overrides_changed": bool(request.htmx) and request.GET.get("overrides") != overrides,
        "tainted_descendants": _tainted_descendants(release),
    }
    template = "releases/release.html#status" if request.htmx else "releases/release.html"
    return render(request, template, context)


def _tainted_descendants(release: Release) -> list[Candidate]:
    """Return the candidates that descend from a challenger that was rolled back."""
    if release.status != Status.ROLLED_BACK:
        return []
    others = release.project.candidates.listed().exclude(pk=release.challenger_id)
    return [candidate for candidate in others if candidate.tainted_by == release.challenger]


@project_view(Role.ADMIN)
@require_POST
def send_to_gate(request: PageRequest) -> HttpResponse:
    challenger = candidate_named(request.project, request.POST.get("challenger", ""))
    release = actions.open_release(challenger=challenger, actor=request.user.username)
    return redirect("release", request.project, release.number)


def _button_view(action: Callable[..., None]) -> View:
    """Make the view of an admin's button that applies `action` to a release."""

    @project_view(Role.ADMIN)
    @require_POST
    def view(request: PageRequest, number: int) -> HttpResponse:
        release = _release_or_404(request, number)
        action(release=release, actor=request.user.username)
        return redirect("release", request.project, number)

    return view


promote = _button_view(actions.promote)
stop = _button_view(actions.stop_release)
go_live = _button_view(actions.end_shadow)
roll_back = _button_view(actions.roll_back)


@project_view(Role.ADMIN)
@require_POST
def override(request: PageRequest, number: int) -> HttpResponse:
    status = request.POST.get("to")
    if status not in (Status.LIVE, Status.PROMOTED):
        raise UserError("Choose what to do in spite of the gate.")
    actions.override(
        release=_release_or_404(request, number),
        to=Status(status),
        reason=request.POST.get("reason", "")[: actions.MAX_OVERRIDE_REASON_LENGTH],
        actor=request.user.username,
    )
    return redirect("release", request.project, number)


@project_view(Role.REVIEWER)
@require_POST
def compare_blind(request: PageRequest, number: int) -> HttpResponse:
    blind_review.offer_regressions(release=_release_or_404(request, number))
    compare_page = reverse("compare", args=[request.project])
    return redirect(f"{compare_page}?release={number}")


@project_view(Role.ADMIN)
@require_POST
def set_first_champion(request: PageRequest) -> HttpResponse:
    candidate = candidate_named(request.project, request.POST.get("candidate", ""))
    first_champion.set_first_champion(candidate=candidate, actor=request.user.username)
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
    turn = number_in(request.POST.get("turn", ""))
    pins.pin_case(
        project=request.project,
        request=pins.PinRequest(trace_id=trace.external_id, turn=turn),
        actor=request.user.username,
    )
    messages.success(request, "Pinned: every challenger must now pass this case.")
    return redirect("conversation", request.project, pk)


@project_view(Role.ADMIN)
@require_POST
def unpin(request: PageRequest, pk: int) -> HttpResponse:
    pinned_case = get_object_or_404(request.project.pins, pk=pk)
    pins.unpin_case(pin=pinned_case, actor=request.user.username)
    return redirect("releases", request.project)
