"""The forms of the page of synthetic tasks."""

from typing import Any

from django import forms

from learning.errors import UserError
from learning.formats.documents import read_document
from webapp.core.request_form import RequestForm
from webapp.synthetic import requests

_MAX_NAME_LENGTH = 200


class GenerationForm(RequestForm):
    request_type = requests.GenerationRequest

    count = forms.IntegerField(label="Tasks to write", initial=40)
    file = forms.FileField(
        label="From a document",
        required=False,
        help_text="Plain text or Markdown, up to 1 MB. With none, they are like flagged failures.",
    )

    def clean_file(self) -> dict[str, str]:
        """Return the request's fields for the uploaded document, if there is one."""
        file = self.cleaned_data["file"]
        if not file:
            return {}
        if file.size > requests.LONGEST_DOCUMENT:
            raise forms.ValidationError("The document is larger than 1 MB: send it in parts.")
        try:
            document = read_document(file.read())
        except UserError as error:
            raise forms.ValidationError(str(error)) from error
        return {"document": document, "document_name": file.name[-_MAX_NAME_LENGTH:]}

    def values(self, typed: dict[str, Any]) -> dict[str, Any]:
        return {"count": typed["count"], **typed["file"]}


class ReviewForm(RequestForm):
    request_type = requests.ReviewRequest

    verdict = forms.CharField()
    reference = forms.CharField(required=False, empty_value=None)
