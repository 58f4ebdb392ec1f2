"""The forms of the prompts page."""

from typing import Any

from django import forms

from webapp.core.request_form import RequestForm
from webapp.deployments.models import champion_of
from webapp.projects.models import Project
from webapp.prompts import requests

_METHODS = {"majority": "The commonest reply", "best": "The best by the rubric"}


class _CandidateForm(RequestForm):
    """A form that starts from one of the project's candidates, by default the champion."""

    candidate = forms.ChoiceField(label="Based on")

    def __init__(self, project: Project, *data: Any, **options: Any) -> None:
        super().__init__(*data, **options)
        names = project.candidates.order_by("-pk").values_list("name", flat=True)
        field: Any = self.fields["candidate"]
        field.choices = [(name, name) for name in names]
        field.initial = champion_of(project).name


class PromptForm(_CandidateForm):
    request_type = requests.TrialRequest

    system_prompt = forms.CharField(widget=forms.Textarea({"rows": 12}))


class OptimisationForm(_CandidateForm):
    request_type = requests.OptimisationRequest

    budget = forms.IntegerField(label="Budget, in replies", initial=600)


class SelectionForm(_CandidateForm):
    request_type = requests.VariantRequest

    method = forms.ChoiceField(label="Answer with", choices=_METHODS.items())
    samples = forms.IntegerField(label="Of this many samples", initial=8)

    def values(self, typed: dict[str, Any]) -> dict[str, Any]:
        selection = {"method": typed["method"], "samples": typed["samples"]}
        return {"candidate": typed["candidate"], "selection": selection}
