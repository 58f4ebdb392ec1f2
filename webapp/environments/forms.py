"""The forms for the environment's settings, and for one tool's."""

from typing import Any

from django import forms

from learning.environments.settings import EpisodeSettings
from webapp.core.request_form import RequestForm
from webapp.environments.requests import ToolRequest

MODES = {
    "replay": "Replay: the recorded result",
    "live": "Live: my own endpoint",
    "simulated": "Simulated: the judge's model",
}
_USERS = {
    "none": "Nobody: an episode ends at its first reply",
    "recorded": "The recorded messages, in order",
    "simulated": "The judge's model, with the real user's goal",
}
_TRAINING_UNITS = {
    "auto": "The next action, until tools are set up here",
    "next_action": "The next action at each recorded turn",
    "episodes": "Whole episodes",
}
_BRANCHES = {"flagged": "The first turn, and one flagged bad", "all": "Every recorded turn"}


def _checkbox(label: str) -> forms.BooleanField:
    return forms.BooleanField(label=label, label_suffix="", required=False)


class SettingsForm(RequestForm):
    request_type = EpisodeSettings

    train_on = forms.ChoiceField(
        label="Train and gate on", choices=_TRAINING_UNITS.items(), required=False
    )
    user = forms.ChoiceField(label="The user is played by", choices=_USERS.items())
    branch = forms.ChoiceField(label="Episodes start at", choices=_BRANCHES.items())
    max_turns = forms.IntegerField(label="Most turns in a row")
    max_tokens = forms.IntegerField(label="Most sampled tokens")
    max_seconds = forms.IntegerField(label="Most seconds")
    enabled = _checkbox("Train and gate on conversations with tools")

    def values(self, typed: dict[str, Any]) -> dict[str, Any]:
        return typed | {"train_on": typed["train_on"] or "auto"}


class ToolForm(RequestForm):
    request_type = ToolRequest

    name = forms.CharField(widget=forms.HiddenInput, strip=False)
    mode = forms.ChoiceField(label="Calls are answered by", choices=MODES.items())
    read_only = _checkbox("It only reads, so replay may borrow other conversations' results")
    url = forms.CharField(label="Live address", required=False)
    protocol = forms.ChoiceField(
        label="It is", choices=[("http", "A plain HTTP endpoint"), ("mcp", "An MCP server")]
    )
    api_key = forms.CharField(
        label="Its key",
        required=False,
        widget=forms.PasswordInput({"autocomplete": "new-password"}),
        help_text="Stored encrypted. Empty keeps the stored one.",
    )
    safe = _checkbox("It is safe to call at this address, many times and with any arguments")
