import json
from typing import Any

from django import forms

from learning.formats.errors import RecordError
from learning.formats.json_values import parse_json
from webapp.projects.request_form import RequestForm
from webapp.training.requests import RunRequest, Timetable

_KEEP = {
    "good": "those flagged good",
    "rubric": "those that pass the rubric",
    "all": "all that are not flagged bad",
}


class _ConfigForm(RequestForm):
    config = forms.CharField(
        label="Settings, as JSON",
        required=False,
        widget=forms.Textarea({"rows": 2}),
        help_text='Such as {"steps": 80, "rollouts": "server"}. Empty for the defaults.',
    )

    def clean_config(self) -> dict[str, Any]:
        try:
            config = parse_json(self.cleaned_data["config"] or "{}")
        except RecordError as error:
            raise forms.ValidationError(str(error)) from error
        if not isinstance(config, dict):
            raise forms.ValidationError("The settings must be a JSON object.")
        return config


class RunForm(_ConfigForm):
    request_type = RunRequest

    teacher = forms.CharField(
        label="The model whose replies to imitate",
        required=False,
        widget=forms.TextInput({"list": "models"}),
        help_text="As your traces name it. Check that its provider's terms let you train on them.",
    )
    keep = forms.ChoiceField(label="Of its replies, use", choices=_KEEP.items())
    no_grpo = forms.BooleanField(
        label="Stop after that, with no GRPO", label_suffix="", required=False
    )
    base_model = forms.CharField(
        required=False, help_text="A Hugging Face name or a folder. Labels, rubric and split stay."
    )
    upstream = forms.CharField(
        label="Served at", required=False, help_text="Its vLLM, ending in /v1. Empty: built in."
    )

    def values(self, typed: dict[str, Any]) -> dict[str, Any]:
        return {
            "config": typed["config"] | ({"steps": 0} if typed["no_grpo"] else {}),
            "teacher": {"model": typed["teacher"], "keep": typed["keep"]}
            if typed["teacher"]
            else None,
            "base_model": typed["base_model"],
            "upstream": typed["upstream"],
        }


def _time_field(label: str) -> forms.TimeField:
    return forms.TimeField(
        label=label, required=False, widget=forms.TimeInput({"type": "time"}, "%H:%M")
    )


class ScheduleForm(_ConfigForm):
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
    def showing(cls, timetable: Timetable) -> "ScheduleForm":
        config = timetable.config.model_dump(exclude_defaults=True)
        hours = timetable.every_minutes and round(timetable.every_minutes / 60, 3)
        shown = {"config": json.dumps(config) if config else "", "every_hours": hours}
        return cls(initial=timetable.model_dump() | shown)

    def values(self, typed: dict[str, Any]) -> dict[str, Any]:
        hours = typed.pop("every_hours")
        return typed | {"every_minutes": hours and round(60 * hours)}
