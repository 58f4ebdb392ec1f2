"""Sets up the preflight of a trainer, on the trainer's own data."""

from functools import partial

from learning.models.chat import TemplateRefusal
from learning.preflight.check import Preflight
from learning.preflight.sample_requests import NEUTRAL_PROMPT, choose_requests
from learning.training.plan import TrainingPlan
from learning.training.run import Trainer
from learning.types import Prompt


def preflight_for(trainer: Trainer) -> Preflight:
    """Return a preflight that sends the latest of the requests that ask the most of a server."""
    plan = trainer.plan
    prompts = [example.prompt for example in plan.examples]
    prompts += [task.prompt for task in plan.tasks]
    prompts.sort(key=_demands)
    prompts.reverse()

    # The template may refuse single turns of a conversation that it otherwise takes.
    chosen = choose_requests(prompts, partial(_template_accepts, plan)) or [NEUTRAL_PROMPT]
    return Preflight(
        policy=trainer.policy,
        backend=trainer.backend,
        config=trainer.config,
        prompts=[prompt.with_thinking(plan.config.thinking) for prompt in chosen],
        longest_prompt=plan.longest_prompt,
        needs_tools=bool(chosen[0].tools),
    )


def _demands(prompt: Prompt) -> tuple[bool, bool]:
    """Return a sort key that is highest with tools, and then with a schema or a forced call."""
    return bool(prompt.tools), prompt.settings.is_constrained


def _template_accepts(plan: TrainingPlan, prompt: Prompt) -> bool:
    try:
        plan.tokeniser.prompt(prompt)
    except TemplateRefusal:
        return False
    return True
