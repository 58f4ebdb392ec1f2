"""The form that starts a leaderboard."""

from typing import Any

from django import forms

from webapp.core.request_form import RequestForm
from webapp.leaderboard.records import LeaderboardRequest
from webapp.projects.models import Project

_NEWEST_CANDIDATES_TICKED = 4


class LeaderboardForm(RequestForm):
    """Offers every candidate, with the champion and the newest ones ticked."""

    request_type = LeaderboardRequest

    candidates = forms.MultipleChoiceField(widget=forms.CheckboxSelectMultiple)
    tasks = forms.IntegerField(label="Most held-out tasks", initial=200)
    samples = forms.IntegerField(label="Samples of each, for pass@k", initial=4)
    hourly_price = forms.FloatField(
        label="Your own server's price for an hour",
        required=False,
        help_text="For its cost, and the break-even. Providers' prices are under Deployments.",
    )

    def __init__(self, project: Project, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        names = [candidate.name for candidate in project.candidates.listed().order_by("-pk")]
        field: Any = self.fields["candidates"]
        field.choices = [(name, name) for name in names]
        field.initial = [project.champion.candidate.name, *names[:_NEWEST_CANDIDATES_TICKED]]
