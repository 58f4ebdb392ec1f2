from typing import Annotated, Any

from django import forms
from pydantic import BaseModel, Field

from webapp.evals.models import Rule
from webapp.traces.filters import TraceFilter

_ADDRESS = r"^(https?://[^\s\x00]+)?$"


class RuleForm(forms.ModelForm):  # type: ignore[type-arg]
    sample_percent = forms.FloatField(
        label="Share to score, %", min_value=0.01, max_value=100, initial=100
    )
    alert_url = forms.RegexField(
        _ADDRESS, max_length=500, label="Post alerts to", required=False, help_text="Optional."
    )

    class Meta:
        model = Rule
        fields = ["name", "rubric_version", "sample_percent", "alert_url"]

    def __init__(self, data: Any, instance: Rule) -> None:
        versions = instance.project.rubric_versions.all()
        super().__init__(data, instance=instance, initial={"rubric_version": versions[0].pk})
        self.fields["rubric_version"] = forms.ModelChoiceField(versions, empty_label=None)


class RuleRecord(BaseModel):
    name: Annotated[str, Field(min_length=1, max_length=60)]
    filter: TraceFilter = TraceFilter()
    sample_percent: float = Field(100, ge=0.01, le=100)
    rubric_version: int | None = Field(None, ge=1, lt=2**31)
    alert_url: str = Field("", max_length=500, pattern=_ADDRESS)
    backfill: bool = False
