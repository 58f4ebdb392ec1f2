"""The forms of the prompts page."""

from typing import Any

from django import forms

from learning.types.system_prompt import SystemPrompt, parse_template, tidied
from webapp.core.request_form import RequestForm
from webapp.deployments.app_prompt import RecentPrompts, list_placeholders
from webapp.deployments.models import champion_of
from webapp.projects.models import Project
from webapp.prompts import requests

_METHODS = {"majority": "The commonest reply", "best": "The best by the rubric"}


class _CandidateForm(RequestForm):
    """A form that starts from one of the project's candidates, by default the champion."""

    candidate = forms.ChoiceField(label="Based on")

    def __init__(self, project: Project, *data: Any, **options: Any) -> None:
        super().__init__(*data, **options)
        names = project.candidates.listed().order_by("-pk").values_list("name", flat=True)
        field: Any = self.fields["candidate"]
        field.choices = [(name, name) for name in names]
        field.initial = champion_of(project).name


class PromptForm(_CandidateForm):
    """The editor. Another form chooses the candidate, since that loads its prompt."""

    request_type = requests.TrialRequest

    system_prompt = forms.CharField(widget=forms.Textarea({"rows": 12}))
    app_prompt = forms.CharField(
        label="What your app sends",
        required=False,
        widget=forms.Textarea({"rows": 8}),
        help_text="Write {{name}} for each part that varies. The rest must match exactly.",
    )
    drops_variables = forms.BooleanField(
        label="Leave out the unused variables", label_suffix="", required=False
    )

    def __init__(self, project: Project, *data: Any, **options: Any) -> None:
        super().__init__(project, *data, **options)
        self.fields["candidate"].widget = forms.HiddenInput()
        self._project = project

    def clean(self) -> dict[str, Any]:
        if not self.errors:
            self._check_variables(self.cleaned_data)
        return super().clean()

    def _check_variables(self, typed: dict[str, Any]) -> None:
        prompt = SystemPrompt(typed["system_prompt"], tidied(typed["app_prompt"]))
        offered = parse_template(typed["app_prompt"]).variables
        unused = [name for name in offered if name not in prompt.variables]
        if unused and not typed["drops_variables"]:
            self.add_error(
                "system_prompt",
                f"This prompt would lose {list_placeholders(unused)}. Put that back, or tick "
                "“Leave out the unused variables”.",
            )

        recent = RecentPrompts(self._project)
        misfits = recent.count_misfits(prompt.app_prompt)
        if prompt.variables and misfits and misfits == len(recent.texts):
            self.add_error("app_prompt", "No recent trace fits this, so none would get the prompt.")

    def values(self, typed: dict[str, Any]) -> dict[str, Any]:
        return {name: typed[name] for name in ("candidate", "system_prompt", "app_prompt")}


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
