"""The forms of a new run and of the schedule. Each holds a filter's form and the settings' form."""

from typing import Any, Self

from django import forms
from django.http import QueryDict

from webapp.core.field_errors import validate_in_form
from webapp.core.request_form import RequestForm
from webapp.traces.filter_form import FilterForm
from webapp.training.config_form import ConfigForm
from webapp.training.requests import RunRequest, Timetable

_TEACHER_REPLIES_TO_KEEP = {
    "good": "those flagged good",
    "rubric": "those that pass the rubric",
    "all": "all that are not flagged bad",
}


class _RunFilterForm(FilterForm):
    """A filter with no field for the split, since a run always trains on the training split."""

    split = None  # type: ignore[assignment]


class _TrainingForm(RequestForm):
    """A form that also holds a filter's form and the settings' form."""

    def __init__(self, data: Any = None, *, initial: dict[str, Any] | None = None) -> None:
        super().__init__(data, initial=initial, label_suffix="")
        self.filter_form = _RunFilterForm(data, initial=self.initial.get("filter"))
        self.config_form = ConfigForm(data, initial=self.initial.get("config"))

        # The pages give each run a seed of its own, which the config's default does not show.
        seed = self.config_form.fields["seed"]
        seed.widget.attrs["placeholder"] = "Default: the number of earlier runs"

    def clean(self) -> dict[str, Any]:
        request = None
        if not (self.errors or self.filter_form.errors or self.config_form.errors):
            trace_filter = self.filter_form.wanted if self.filter_form.is_filled() else None
            inner_forms = {"config": self.config_form.config, "filter": trace_filter}
            values = self.values(self.cleaned_data | inner_forms)
            request = validate_in_form(self, self.request_type, values)

        if request is None and not self.non_field_errors():
            raise forms.ValidationError("Some values are not valid: see the messages below.")
        return {"request": request}


class RunForm(_TrainingForm):
    """The form of a new run or its forecast."""

    request_type = RunRequest

    teacher = forms.CharField(
        label="The model whose replies to imitate",
        required=False,
        widget=forms.TextInput({"list": "models"}),
        help_text="As your traces name it. Check that its provider's terms let you train on them.",
    )
    keep = forms.ChoiceField(label="Of its replies, use", choices=_TEACHER_REPLIES_TO_KEEP.items())
    no_grpo = forms.BooleanField(label="Stop after that, with no GRPO", required=False)
    base_model = forms.CharField(
        required=False,
        widget=forms.TextInput({"list": "base-models"}),
        help_text="A Hugging Face name or a folder. Labels, rubric and split stay.",
    )
    upstream = forms.CharField(
        label="Served at", required=False, help_text="Its vLLM, ending in /v1. Empty: built in."
    )

    @classmethod
    def with_filter(cls, query: QueryDict) -> Self:
        """Return an empty form, with the filter of a trace list's address."""
        form = cls()
        form.filter_form = _RunFilterForm(query)
        return form

    def clean_no_grpo(self) -> bool:
        no_grpo: bool = self.cleaned_data["no_grpo"]
        if no_grpo and self.config_form.is_valid() and self.config_form.cleaned_data["steps"]:
            raise forms.ValidationError("Untick this, or leave “GRPO steps” empty.")
        return no_grpo

    def values(self, typed: dict[str, Any]) -> dict[str, Any]:
        config = typed["config"]
        if typed["no_grpo"]:
            config = config.model_copy(update={"steps": 0})

        teacher = None
        if typed["teacher"]:
            teacher = {"model": typed["teacher"], "keep": typed["keep"]}

        return {
            "config": config,
            "filter": typed["filter"],
            "teacher": teacher,
            "base_model": typed["base_model"],
            "upstream": typed["upstream"],
        }


def _time_field(label: str) -> forms.TimeField:
    return forms.TimeField(
        label=label, required=False, widget=forms.TimeInput({"type": "time"}, "%H:%M")
    )


class ScheduleForm(_TrainingForm):
    """The form of a project's timetable."""

    request_type = Timetable

    every_hours = forms.FloatField(
        label="Every so many hours", required=False, min_value=0.01, max_value=10_000
    )
    cron = forms.CharField(label="Or by cron, such as 0 2 * * *", required=False)
    min_new_labels = forms.IntegerField(label="Only with this many new labels", min_value=0)
    time_zone = forms.CharField()
    window_start = _time_field("Any run works only from")
    window_end = _time_field("Until")

    @classmethod
    def showing(cls, timetable: Timetable) -> Self:
        """Return a form that is filled in with a saved timetable."""
        initial = timetable.model_dump()
        initial["config"] = timetable.config.model_dump(exclude_defaults=True)
        initial["filter"] = timetable.filter.given() if timetable.filter else {}
        if timetable.every_minutes:
            initial["every_hours"] = round(timetable.every_minutes / 60, 3)
        return cls(initial=initial)

    def values(self, typed: dict[str, Any]) -> dict[str, Any]:
        hours = typed.pop("every_hours")
        minutes = None if hours is None else round(60 * hours)
        return typed | {"every_minutes": minutes}
