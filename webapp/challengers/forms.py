from typing import Any

from django import forms

from learning.errors import UserError
from learning.formats.documents import read_document
from webapp.challengers import requests
from webapp.deployments.models import champion_of
from webapp.projects.models import Project
from webapp.projects.request_form import RequestForm

_METHODS = {"majority": "The commonest reply", "best": "The best by the rubric"}


class _CandidateForm(RequestForm):
    candidate = forms.ChoiceField(label="Based on")

    def __init__(self, project: Project, *data: Any, **options: Any) -> None:
        super().__init__(*data, **options)
        field: Any = self.fields["candidate"]
        field.choices = [(it.name, it.name) for it in project.candidates.order_by("-pk")]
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
        return {"candidate": typed.pop("candidate"), "selection": typed}


class WritingForm(RequestForm):
    request_type = requests.WritingRequest

    count = forms.IntegerField(label="Tasks to write", initial=40)
    file = forms.FileField(
        label="From a document",
        required=False,
        help_text="Plain text or Markdown, up to 1 MB. With none, they are like flagged failures.",
    )

    def clean_file(self) -> dict[str, str]:
        if not (file := self.cleaned_data["file"]):
            return {}
        if file.size > requests.LONGEST_DOCUMENT:
            raise forms.ValidationError("The document is larger than 1 MB: send it in parts.")
        try:
            return {"document": read_document(file.read()), "document_name": file.name[-200:]}
        except UserError as error:
            raise forms.ValidationError(str(error)) from error

    def values(self, typed: dict[str, Any]) -> dict[str, Any]:
        return {"count": typed["count"], **typed["file"]}


class ReviewForm(RequestForm):
    request_type = requests.ReviewRequest

    verdict = forms.CharField()
    reference = forms.CharField(required=False, empty_value=None)
