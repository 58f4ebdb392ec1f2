from functools import partial

from django.contrib import messages
from django.http import Http404, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from learning.environments.settings import EpisodeSettings
from webapp.deployments.models import champion_of
from webapp.environments.actions import set_settings, set_tool
from webapp.environments.forms import SettingsForm, ToolForm
from webapp.environments.models import plays_episodes, settings_of
from webapp.environments.observed_tools import RECENT, tools_seen
from webapp.playground import actions
from webapp.playground.forms import PlayForm
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Project, Role
from webapp.traces.chat_rows import chat_rows


def _play_form(request: PageRequest, *data: object) -> PlayForm:
    names = [candidate.name for candidate in request.project.candidates.order_by("-pk")]
    initial = {"candidate": champion_of(request.project).name} | request.GET.dict()
    return PlayForm(*data, candidates=names, initial=initial)


def _what_trains(project: Project) -> tuple[str, str]:
    """Return what conversations with tools are trained and gated on, and why."""
    settings = settings_of(project)
    chosen = "An admin chose that under “Train and gate on”."
    if not settings.enabled:
        return (
            "Conversations with tools do not train.",
            "“Train and gate on conversations with tools” is turned off.",
        )
    if not plays_episodes(project):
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


def _page(request: PageRequest, **bound: object) -> HttpResponse:
    project = request.project
    survey = request.project.fidelity_checks.last()
    findings = survey.findings if survey else {}
    rows = [
        {
            "tool": it,
            "replay": findings.get("replay", {}).get(it.setting.name),
            "simulation": findings.get("tools", {}).get(it.setting.name),
        }
        for it in tools_seen(project)
    ]
    what_trains, why = _what_trains(project)
    context = {
        "what_trains": what_trains,
        "why": why,
        "rows": rows,
        "recent": RECENT,
        "survey": survey,
        "settings_form": SettingsForm(initial=settings_of(project).model_dump()),
        "play_form": _play_form(request),
    }
    return render(request, "playground/page.html", context | bound)


@project_view(Role.VIEWER)
def environment(request: PageRequest) -> HttpResponse:
    return _page(request)


@project_view(Role.ADMIN)
@require_POST
def save_settings(request: PageRequest) -> HttpResponse:
    if not (form := SettingsForm(request.POST)).is_valid():
        return _page(request, settings_form=form)
    settings = form.cleaned_data["request"]
    set_settings(project=request.project, settings=settings, actor=request.user.username)
    messages.success(request, "Saved.")
    return redirect("environment", request.project)


@project_view(Role.ADMIN)
def tool(request: PageRequest) -> HttpResponse:
    project = request.project
    name = request.GET.get("name")
    known = {it.setting.name: it for it in tools_seen(project)}
    if (seen := known.get(name or next(iter(known), ""))) is None:
        raise Http404
    form = ToolForm(request.POST or None, initial=vars(seen.setting))
    actor = request.user.username
    if saved := form.attempt(lambda it: set_tool(project=project, asked=it, actor=actor)):
        messages.success(request, f"Saved {saved.name}.")
        return redirect("environment", project)
    return render(request, "playground/tool.html", {"tool": seen, "form": form})


@project_view(Role.ADMIN)
@require_POST
def survey(request: PageRequest) -> HttpResponse:
    if "cancel" in request.POST:
        for job in request.project.fidelity_checks.all():
            job.cancel()
    else:
        actions.start_fidelity_check(project=request.project, simulate="simulate" in request.POST)
    return redirect("environment", request.project)


@project_view(Role.ADMIN)
@require_POST
def play(request: PageRequest) -> HttpResponse:
    project = request.project
    form = _play_form(request, request.POST)
    start = partial(actions.start_episode, project=project, actor=request.user.username)
    if job := form.attempt(lambda it: start(asked=it)):
        return redirect("episode", project, job.pk)
    return _page(request, play_form=form)


@project_view(Role.ADMIN)
def episode(request: PageRequest, pk: int) -> HttpResponse:
    """A POST cancels it."""
    job = get_object_or_404(request.project.playground_episodes, pk=pk)
    if request.method == "POST" and job.cancel():
        job.refresh_from_db()
    added = job.findings.get("messages", [])
    context = {
        "job": job,
        "before": chat_rows(job.findings.get("prompt", [])),
        "played": chat_rows(added),
        "sources": [it["source"] for it in added if it["source"]],
    }
    return render(request, "playground/episode.html", context)
