import json
from html import escape
from typing import Any

from django import forms
from django.http import HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from webapp.core.request_form import RequestForm
from webapp.evals.plots import COLOURS
from webapp.leaderboard.actions import BoardRequest, start_board
from webapp.projects.access import PageRequest, project_view
from webapp.projects.models import Project, Role

_TICKED = 4


class BoardForm(RequestForm):
    request_type = BoardRequest

    candidates = forms.MultipleChoiceField(widget=forms.CheckboxSelectMultiple)
    tasks = forms.IntegerField(label="Most held-out tasks", initial=200)
    samples = forms.IntegerField(label="Samples of each, for pass@k", initial=4)
    hourly_price = forms.FloatField(
        label="Your own server's price for an hour",
        required=False,
        help_text="For its cost, and the break-even. Providers' prices are under Deployments.",
    )

    def __init__(self, project: Project, *data: Any, **options: Any) -> None:
        super().__init__(*data, **options)
        names = [candidate.name for candidate in project.candidates.order_by("-pk")]
        field: Any = self.fields["candidates"]
        field.choices = [(name, name) for name in names]
        field.initial = [project.champion.candidate.name, *names[:_TICKED]]


def _plot(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """Against tokens, unless every candidate has a price."""
    priced = all(row["cost"] is not None for row in rows)

    def point(position: int, row: dict[str, Any]) -> dict[str, Any]:
        mean = row["accuracy"]["mean"]
        (low, high) = row["accuracy"]["interval"]
        return {
            "x": [row["cost"] if priced else row["prompt_tokens"] + row["completion_tokens"]],
            "y": [mean],
            "error_y": {"array": [high - mean], "arrayminus": [mean - low], "thickness": 1},
            # plotly reads a name as HTML.
            "name": escape(row["name"]),
            "mode": "markers",
            "marker": {"size": 9, "color": COLOURS[position % len(COLOURS)], "symbol": position},
        }

    across = "Cost of 1,000 requests" if priced else "Tokens a request"
    layout = {
        "showlegend": True,
        "margin": {"l": 45, "r": 10, "t": 10, "b": 30},
        "xaxis": {"rangemode": "tozero", "title": {"text": across}},
        "yaxis": {"range": [-0.03, 1.03], "tickformat": ".0%", "title": {"text": "Accuracy"}},
    }
    return {"data": [point(*it) for it in enumerate(rows)], "layout": layout}


def _page(request: PageRequest, form: BoardForm | None = None) -> HttpResponse:
    project = request.project
    board = project.leaderboards.last()
    rows = board.rows if board else []
    rows.sort(key=lambda row: -(row.get("accuracy") or {"mean": -1})["mean"])
    scored = [row for row in rows if row.get("accuracy")]
    earlier = (
        {name: it for name, it in board.asked.items() if name != "candidates"} if board else {}
    )
    context = {
        "board": board,
        "rows": rows,
        "plot": scored and json.dumps(_plot(scored)),
        "form": form or BoardForm(project, initial=earlier),
    }
    return render(request, "leaderboard/leaderboard.html", context)


@project_view(Role.VIEWER)
def leaderboard(request: PageRequest) -> HttpResponse:
    return _page(request)


@project_view(Role.ADMIN)
@require_POST
def start(request: PageRequest) -> HttpResponse:
    project = request.project
    actor = request.user.username
    form = BoardForm(project, request.POST)
    if form.attempt(lambda it: start_board(project=project, asked=it, actor=actor)):
        return redirect("leaderboard", project)
    return _page(request, form)
