"""A run's settings as a form. Its fields come from `TrainingConfig`, so a new one appears here."""

from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from django import forms
from django.utils.html import format_html
from django.utils.text import capfirst
from pydantic.fields import FieldInfo

from learning.training.config import TrainingConfig
from webapp.core.field_errors import validate_in_form

_COMMON = ("steps", "warm_start_epochs", "max_prompt_tokens", "max_new_tokens", "thinking", "rate")
"""The settings that the form shows at once. The others are folded away."""

_LABELS_AND_HELP = {
    "seed": ("Random seed", ""),
    "rank": ("LoRA rank", "A parent adapter's rank is kept."),
    "token_budget": ("Tokens in one gradient pass", "Lower it if memory is short."),
    "reuse_gigabytes": ("Memory kept from sampling, GB", "It saves a forward pass."),
    "gradient_checkpointing": ("Gradient checkpointing", "Takes less memory, and more time."),
    "ranks": ("Training processes", "One for each GPU."),
    "four_bit": ("Base model in four bits", "Takes less memory, and needs bitsandbytes."),
    "max_prompt_tokens": ("Longest prompt, tokens", "Longer tasks are left out."),
    "max_new_tokens": ("Longest reply, tokens", "Longer replies are cut off."),
    "thinking": ("Thinking", "Where a request does not say."),
    "warm_start_epochs": ("Warm-start epochs", "0 skips the warm start."),
    "warm_start_batch": ("Warm-start batch size", ""),
    "warm_start_rate": ("Warm-start learning rate", ""),
    "swap_values": ("Swap copied values between examples", "It teaches JSON replies to copy."),
    "steps": ("GRPO steps", "0 skips GRPO."),
    "tasks_per_step": ("Tasks in a step", ""),
    "group_size": ("Rollouts for each task", ""),
    "rate": ("GRPO learning rate", ""),
    "advantage": ("Advantage", "Best trains on a group's best rollout alone."),
    "scaling": ("Advantage scaling", ""),
    "min_spread": ("Least spread of rewards", "Groups with less are skipped."),
    "ratio_cap": ("Cap on the importance ratio", ""),
    "kl_weight": ("KL penalty", "Measured from the policy at GRPO's start."),
    "demote_cut_off": ("Rank cut-off replies lower", ""),
    "rollouts": ("Rollouts are sampled by", "The trainer itself, or the model's server."),
    "overlap": ("Sample during the update", "The next step is then one version behind."),
    "max_mismatch": ("Largest log-probability gap", "Between the server and the trainer."),
    "strict_preflight": ("Stop if the server fails its checks", "Otherwise they are warnings."),
    "unwatched": ("Symptoms that the hack watch lets pass", ""),
    "validate_every": ("Steps between validations", ""),
    "patience": ("Validations with no rise before GRPO stops", "0 never stops it."),
    "validation_tasks": ("Most validation tasks", ""),
}
"""Each setting's label and help. One that is not listed goes by its name and its description."""

_NUMBER_FIELDS: dict[type, type[forms.Field]] = {int: forms.IntegerField, float: forms.FloatField}


class ConfigForm(forms.Form):
    """The fields of a `TrainingConfig`. An empty one is left out, and so takes its default."""

    prefix = "config"

    config: TrainingConfig | None = None
    """The settings, once the form has been found valid."""

    def __init__(self, data: Any = None, *, initial: dict[str, Any] | None = None) -> None:
        super().__init__(data, initial=initial, label_suffix="")
        for name, setting in TrainingConfig.model_fields.items():
            self.fields[name] = form_field(name, setting)

    def common_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in _COMMON]

    def more_fields(self) -> list[forms.BoundField]:
        return [field for field in self if field.name not in _COMMON]

    def has_more_filled(self) -> bool:
        """Say whether one of the folded fields has a value, so that the page must unfold them."""
        return any(field.value() not in field.field.empty_values for field in self.more_fields())

    def clean(self) -> None:
        filled = {
            name: value
            for name, value in self.cleaned_data.items()
            if value not in forms.Field.empty_values
        }
        self.config = validate_in_form(self, TrainingConfig, filled)


def form_field(name: str, setting: FieldInfo) -> forms.Field:
    """Return a field that suits the setting's type, and shows its default."""
    description = setting.description or ""
    meaning, _, when_unset = description.partition("Unset: ")
    if name in _LABELS_AND_HELP:
        label, meaning = _LABELS_AND_HELP[name]
    else:
        label = capfirst(name.replace("_", " "))

    default_value = when_unset.removesuffix(".") or _in_words(setting.default)
    default = f"Default: {default_value}"
    help_text = format_html("{} <code>{}</code>", meaning, name)

    kind = _without_none(setting.annotation)
    if kind is bool or get_origin(kind) is Literal:
        values = (True, False) if kind is bool else get_args(kind)
        choices = [(str(value), _in_words(value)) for value in values]
        return forms.ChoiceField(
            label=label,
            help_text=help_text,
            required=False,
            choices=[("", default), *choices],
        )

    if get_origin(kind) is list:
        [item_type] = get_args(kind)
        return forms.MultipleChoiceField(
            label=label,
            help_text=format_html("{}. {}", default, help_text),
            required=False,
            choices=[(value, value) for value in get_args(item_type)],
            widget=forms.CheckboxSelectMultiple,
        )

    field_type = _NUMBER_FIELDS.get(kind, forms.CharField)
    return field_type(
        label=label,
        help_text=help_text,
        required=False,
        # A number input that the browser rejects would block the form from inside a folded section.
        widget=forms.TextInput({"placeholder": default}),
    )


def _without_none(annotation: Any) -> Any:
    """Return `X` for the annotation `X | None`, and any other annotation as it is."""
    if get_origin(annotation) in (Union, UnionType):
        return next(kind for kind in get_args(annotation) if kind is not NoneType)
    return annotation


def _in_words(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, list):
        return ", ".join(value) or "none"
    if isinstance(value, float):
        return f"{value:g}"
    if value is None:
        return "none"
    return str(value)
