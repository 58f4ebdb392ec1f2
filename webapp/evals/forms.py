"""What the page and the API ask for when a rule is created."""

from typing import Annotated, Any, Literal, Self

from django import forms
from pydantic import BaseModel, Field, model_validator

from webapp.evals.models import Rule, RuleKind
from webapp.traces.filters import TraceFilter

_OPTIONAL_URL = r"^(https?://[^\s\x00]+)?$"


class RuleForm(forms.ModelForm):  # type: ignore[type-arg]
    """A new rule, as the page takes it. Its filter comes from the page's address."""

    kind = forms.ChoiceField(
        label="Go by",
        choices=RuleKind.choices,
        widget=forms.RadioSelect,
        required=False,
    )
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
        fields = ["name", "kind", "rubric_version", "sample_percent", "alert_url"]

    def __init__(self, data: Any, instance: Rule) -> None:
        versions = instance.project.rubric_versions.all()
        newest_version = versions[0]
        super().__init__(data, instance=instance, initial={"rubric_version": newest_version.pk})
        self.fields["rubric_version"] = forms.ModelChoiceField(versions, empty_label=None)

    def clean(self) -> None:
        if self.cleaned_data.get("kind") == RuleKind.NEXT_MESSAGE:
            self.cleaned_data["rubric_version"] = None


class RuleRequest(BaseModel):
    """A new rule, as the API takes it."""

    name: Annotated[str, Field(min_length=1, max_length=60)]
    kind: Literal["rubric", "next_message"] = "rubric"
    filter: TraceFilter = TraceFilter()
    sample_percent: float = Field(100, ge=0.01, le=100)
    rubric_version: int | None = Field(None, ge=1, lt=2**31)
    alert_url: str = Field("", max_length=500, pattern=_OPTIONAL_URL)
    backfill: bool = False

    @model_validator(mode="after")
    def _only_a_rubric_has_a_version(self) -> Self:
        if self.kind == "next_message" and self.rubric_version:
            raise ValueError("a rule that reads next messages takes no rubric_version")
        return self
