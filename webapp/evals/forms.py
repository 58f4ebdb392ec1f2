"""What the page and the API ask for when a rule is created."""

from typing import Annotated, Any

from django import forms
from pydantic import BaseModel, Field

from webapp.evals.models import Rule
from webapp.traces.filters import TraceFilter

_OPTIONAL_URL = r"^(https?://[^\s\x00]+)?$"


class RuleForm(forms.ModelForm):  # type: ignore[type-arg]
    """A new rule, as the page takes it. Its filter comes from the page's address."""

    sample_percent = forms.FloatField(
        label="Share to score, %",
        min_value=0.01,
        max_value=100,
        initial=100,
    )
    alert_url = forms.RegexField(
        _OPTIONAL_URL,
        max_length=500,
        label="Post alerts to",
        required=False,
        help_text="Optional.",
    )

    class Meta:
        model = Rule
        fields = ["name", "rubric_version", "sample_percent", "alert_url"]

    def __init__(self, data: Any, instance: Rule) -> None:
        versions = instance.project.rubric_versions.all()
        newest_version = versions[0]
        super().__init__(data, instance=instance, initial={"rubric_version": newest_version.pk})
        self.fields["rubric_version"] = forms.ModelChoiceField(versions, empty_label=None)


class RuleRequest(BaseModel):
    """A new rule, as the API takes it."""

    name: Annotated[str, Field(min_length=1, max_length=60)]
    filter: TraceFilter = TraceFilter()
    sample_percent: float = Field(100, ge=0.01, le=100)
    rubric_version: int | None = Field(None, ge=1, lt=2**31)
    alert_url: str = Field("", max_length=500, pattern=_OPTIONAL_URL)
    backfill: bool = False
