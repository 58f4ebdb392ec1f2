"""The pages of the environment, of one tool, and of one episode."""

from dataclasses import dataclass
from typing import cast

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from learning.environments.fidelity_records import ReplayCoverage, ToolFidelity
from learning.environments.settings import EpisodeSettings
from learning.types import Message
from webapp.deployments.models import champion_of
from webapp.environments.actions import set_settings, set_tool
from webapp.environments.forms import SettingsForm, ToolForm
from webapp.environments.models import episode_settings_of, trains_on_episodes
from webapp.environments.observed_tools import RECENT_TRACES, ObservedTool, observed_tools
from webapp.playground import actions
from webapp.playground.findings import FidelityFindings
from webapp.playground.forms import PlayForm
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Project, Role
from webapp.review.message_pages import page_of


@dataclass(frozen=True)
class _ToolRow:
    """A tool, with what the latest fidelity check measured of it."""

    tool: ObservedTool
    replay: ReplayCoverage | None
    simulation: ToolFidelity | None


def _play_form(request: PageRequest, *data: object) -> PlayForm:
    names = [candidate.name for candidate in request.project.candidates.listed().order_by("-pk")]
    initial = {"candidate": champion_of(request.project).name} | request.GET.dict()
    return PlayForm(*data, candidates=names, initial=initial)


def _what_trains(project: Project) -> tuple[str, str]:
    """Return what conversations with tools are trained and gated on, and why."""
    settings = episode_settings_of(project)
    chosen = "An admin chose that under “Train and gate on”."
    if not settings.enabled:
        return (
            "Conversations with tools do not train.",
            "“Train and gate on conversations with tools” is turned off.",
        )
    if not trains_on_episodes(project):
        by_default = "That is the default until a tool, the user or an episode's limits are set up."
        return (
            "This project trains on the next action at each recorded turn, and calls no tool.",
            by_default if settings.train_on == "auto" else chosen,
        )
    if settings.train_on != "auto":
        why = chosen
    elif project.tools.exists():
        why = "That is because a tool has been set up here."
    elif settings != EpisodeSettings():
        why = "That is because the settings of episodes have been changed here."
    else:
        why = "It was made before training on the next action existed, so it keeps them."
    return "This project trains on whole episodes.", why


def _page(request: PageRequest, **refused_forms: object) -> HttpResponse:
    """Render the environment's page, with any refused form in the place of its empty one."""
    project = request.project
    check = project.fidelity_checks.last()
    findings = FidelityFindings()
    if check is not None:
        findings = check.report or findings

    rows = [
        _ToolRow(
            tool=observed,
            replay=findings.replay.get(observed.setting.name),
            simulation=findings.tools.get(observed.setting.name),
        )
        for observed in observed_tools(project)
    ]
    what_trains, why = _what_trains(project)
    context = {
        "what_trains": what_trains,
        "why": why,
        "rows": rows,
        "recent_traces": RECENT_TRACES,
        "check": check,
        "findings": findings,
        "settings_form": SettingsForm(initial=episode_settings_of(project).model_dump()),
        "play_form": _play_form(request),
    }
    return render(request, "playground/page.html", context | refused_forms)


@project_view(Role.VIEWER)
def environment(request: PageRequest) -> HttpResponse:
    return _page(request)


@project_view(Role.ADMIN)
@require_POST
def save_settings(request: PageRequest) -> HttpResponse:
    form = SettingsForm(request.POST)
    if not form.is_valid():
        return _page(request, settings_form=form)

    settings = form.cleaned_data["request"]
    set_settings(project=request.project, settings=settings, actor=request.user.username)
    messages.success(request, "Saved.")
    return redirect("environment", request.project)


@project_view(Role.ADMIN)
def tool(request: PageRequest) -> HttpResponse:
    """Show the form of the named tool, or else of the most called one. A POST saves it."""
    project = request.project
    name = request.GET.get("name")
    tools = observed_tools(project)
    if name:
        tools = [observed for observed in tools if observed.setting.name == name]
    if not tools:
        raise Http404

    form = ToolForm(request.POST or None, initial=vars(tools[0].setting))
    actor = request.user.username
    saved = form.attempt(lambda asked: set_tool(project=project, asked=asked, actor=actor))
    if saved is None:
        return render(request, "playground/tool.html", {"tool": tools[0], "form": form})
    messages.success(request, f"Saved {saved.name}.")
    return redirect("environment", project)


@project_view(Role.ADMIN)
@require_POST
def check_fidelity(request: PageRequest) -> HttpResponse:
    """Start or cancel a fidelity check."""
    project = request.project
    if "cancel" in request.POST:
        for job in project.fidelity_checks.all():
            job.cancel()
    else:
        actions.start_fidelity_check(project=project, simulate="simulate" in request.POST)
    return redirect("environment", project)


@project_view(Role.ADMIN)
@require_POST
def play(request: PageRequest) -> HttpResponse:
    """Start one episode, and go to its page."""
    project = request.project
    actor = request.user.username
    form = _play_form(request, request.POST)
    job = form.attempt(
        lambda asked: actions.start_episode(project=project, asked=asked, actor=actor)
    )
    if job is None:
        return _page(request, play_form=form)
    return redirect("episode", project, job.pk)


@project_view(Role.ADMIN)
def episode(request: PageRequest, pk: int) -> HttpResponse:
    """Show an episode. A POST cancels it."""
    job = get_object_or_404(request.project.playground_episodes, pk=pk)
    if request.method == "POST" and job.cancel():
        job.refresh_from_db()

    findings = job.report
    context: dict[str, object] = {"job": job, "findings": findings}
    if findings is not None:
        history = cast(list[Message], [*findings.prompt, *findings.messages])
        start = len(findings.prompt)
        page = page_of(history, request.GET.get("page", ""), otherwise_at=start)
        rows = page.rows()
        context |= {
            "page": page,
            "pager_url": "?",
            "prompt_rows": [row for row in rows if row["position"] < start],
            "episode_rows": [row for row in rows if row["position"] >= start],
            "shows_start": page.positions.start <= start <= page.positions.stop,
        }
    return render(request, "playground/episode.html", context)
