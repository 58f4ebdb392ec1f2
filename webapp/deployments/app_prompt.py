"""What a project's app sends as its system prompt, and the variables that a new prompt keeps."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from learning.errors import UserError
from learning.formats.prompt_templates import learn_template
from learning.types.system_prompt import (
    MAX_USES_OF_A_VARIABLE,
    MAX_VARIABLES,
    SystemPrompt,
    opening_text,
    parse_template,
    placeholder,
    tidied,
)
from webapp.projects.models import Project
from webapp.traces.models import Split

_RECENT_TRACES = 200
_TRACES_READ = 40
_TRACES_OF_A_SETTLED_PROMPT = 20


@dataclass(frozen=True)
class RecentPrompts:
    """A sample of the system prompts that an app has sent, the latest first."""

    project: Project

    @cached_property
    def texts(self) -> list[str]:
        """The sampled prompts. They are from training traces, since the optimiser reads them."""
        traces = self.project.traces.filter(split=Split.TRAIN).order_by("-pk")
        recent = list(traces.values_list("pk", "prompt_version", "user_id")[:_RECENT_TRACES])

        # Older traces would make an edit of a fixed prompt look like a variable.
        latest = recent[:_TRACES_OF_A_SETTLED_PROMPT]
        versions = {version for _, version, _ in latest}
        users = {user for _, _, user in latest}
        is_one_users = len(users) == 1 and "" not in users
        if len(versions) == 1 and not is_one_users:
            recent = latest

        # One user's traces often come together, so the sample is spread out.
        count = min(len(recent), _TRACES_READ)
        pks = [recent[number * len(recent) // count][0] for number in range(count)]
        conversations = traces.filter(pk__in=pks).values_list("messages", flat=True)
        return [opening_text(messages) for messages in conversations]

    def values(self, app_prompt: str) -> list[dict[str, str]]:
        """Return the variables' values in each prompt that fits this template."""
        template = parse_template(app_prompt)
        found = [template.values_in(text) for text in self.texts]
        return [values for values in found if values is not None]

    def count_misfits(self, app_prompt: str | None) -> int:
        """Count the prompts that do not fit a candidate's template. With none, all fit."""
        if not app_prompt:
            return 0
        return len(self.texts) - len(self.values(app_prompt))

    def template(self, earlier: str | None = None) -> str:
        """Return the app's template. An earlier one, with its names, holds while most fit it."""
        if earlier and 2 * self.count_misfits(earlier) <= len(self.texts):
            return earlier
        return learn_template(self.texts)


def new_system_prompt(text: str, app_prompt: str) -> SystemPrompt:
    """Return a prompt as it is stored. It keeps the app's template only if it needs that."""
    prompt = SystemPrompt(tidied(text), tidied(app_prompt))
    if not prompt.text:
        return SystemPrompt("")
    if not prompt.variables:
        return SystemPrompt(prompt.text, app_prompt="")

    template = parse_template(tidied(app_prompt))
    if len(template.names) > MAX_VARIABLES:
        raise UserError(f"What the app sends can have at most {MAX_VARIABLES} variables.")
    if not all(template.fixed[1:-1]):
        raise UserError("In what the app sends, two variables need some fixed text between them.")

    for name, uses in Counter(parse_template(prompt.text).names).items():
        if name not in template.names:
            raise UserError(
                f"The app's prompt has no variable {placeholder(name)}. "
                f"It has {list_placeholders(template.variables)}."
            )
        if uses > MAX_USES_OF_A_VARIABLE:
            raise UserError(
                f"A prompt can use {placeholder(name)} at most {MAX_USES_OF_A_VARIABLE} times."
            )
    return prompt


def list_placeholders(names: list[str]) -> str:
    return ", ".join(placeholder(name) for name in names)
