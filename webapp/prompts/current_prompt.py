"""The system prompt from which an edit or an optimisation starts."""

from learning.types.json_values import storable_text
from learning.types.system_prompt import PLACEHOLDER, SystemPrompt, tidied
from webapp.deployments.app_prompt import RecentPrompts, new_system_prompt
from webapp.deployments.models import Candidate


def starting_prompt(candidate: Candidate, recent: RecentPrompts) -> SystemPrompt:
    """Return the candidate's own prompt, or else the app's, with the app's present template."""
    app_prompt = recent.template(earlier=candidate.app_prompt)
    return SystemPrompt(candidate.system_prompt or app_prompt, app_prompt)


def edited_prompt(original: Candidate, text: str | None, app_prompt: str | None) -> SystemPrompt:
    """Return the prompt that a request asks for in the place of a candidate's.

    With no `text` it is the candidate's. With no `app_prompt`, that is learnt from recent traces.
    """
    if text is None and app_prompt is None:
        return original.prompt
    text = tidied(storable_text(original.system_prompt if text is None else text))
    if app_prompt is None and PLACEHOLDER.search(text):
        app_prompt = RecentPrompts(original.project).template(earlier=original.app_prompt)

    prompt = new_system_prompt(text, storable_text(app_prompt or ""))
    return original.prompt if prompt.reads_as(original.prompt) else prompt
