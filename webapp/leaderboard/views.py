"""The leaderboard's page."""

from dataclasses import dataclass

from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from webapp.leaderboard.actions import start_leaderboard
from webapp.leaderboard.forms import LeaderboardForm
from webapp.leaderboard.models import Leaderboard
from webapp.leaderboard.plots import accuracy_plot
from webapp.leaderboard.records import LeaderboardRequest, LeaderboardRow
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Role

# With samples there is a column for pass@1, and with several samples one for pass@k.
_USUAL_COLUMNS = 6


@dataclass(frozen=True)
class _BreakEven:
    """The traffic above which a team's own server costs less than a provider."""

    provider: LeaderboardRow
    too_slow: list[LeaderboardRow]
    """The candidates on the team's own server that cannot serve that much."""


@project_view(Role.VIEWER)
def leaderboard(request: PageRequest) -> HttpResponse:
    return _render_page(request)


@project_view(Role.ADMIN)
@require_POST
def start(request: PageRequest) -> HttpResponse:
    project = request.project

    def submit(submitted: LeaderboardRequest) -> Leaderboard:
        return start_leaderboard(project=project, request=submitted, actor=request.user.username)

    form = LeaderboardForm(project, request.POST)
    if form.attempt(submit):
        return redirect("leaderboard", project)
    return _render_page(request, form)


def _render_page(request: PageRequest, form: LeaderboardForm | None = None) -> HttpResponse:
    latest = request.project.leaderboards.last()
    rows = []
    last_settings = {}
    if latest:
        rows = sorted(latest.results, key=_accuracy, reverse=True)
        last_settings = latest.request.model_dump(exclude={"candidates"})
    if chosen := request.GET.get("candidate"):
        last_settings["candidates"] = [request.project.champion.candidate.name, chosen]
    context = {
        "listed_names": set(request.project.candidates.listed().values_list("name", flat=True)),
        "leaderboard": latest,
        "rows": rows,
        "figure_columns": _USUAL_COLUMNS + (min(latest.request.samples, 2) if latest else 0),
        "basis": rows[0].basis if rows else "",
        "plot": accuracy_plot(rows),
        "break_evens": _break_evens(rows),
        "form": form or LeaderboardForm(request.project, initial=last_settings),
    }
    return render(request, "leaderboard/leaderboard.html", context)


def _accuracy(row: LeaderboardRow) -> float:
    """Return a row's accuracy, or less than any if it has none."""
    return row.accuracy.mean if row.accuracy else -1


def _break_evens(rows: list[LeaderboardRow]) -> list[_BreakEven]:
    self_hosted = [row for row in rows if not row.external and row.max_requests_per_day]
    break_evens = []
    for provider in rows:
        if provider.break_even is not None:
            too_slow = [
                row for row in self_hosted if row.max_requests_per_day < provider.break_even
            ]
            break_evens.append(_BreakEven(provider, too_slow))
    return break_evens
