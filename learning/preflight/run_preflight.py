"""The preflight of a trainer, on its own data."""

from learning.models.chat import TemplateRefusal
from learning.preflight.check import NEUTRAL_PROMPT, Preflight
from learning.training.plan import TrainingPlan
from learning.training.run import Trainer
from learning.types import Prompt


def preflight_for(trainer: Trainer) -> Preflight:
    """Take the latest request among those that ask the most of a server."""
    plan = trainer.plan
    prompts = [example.prompt for example in plan.examples] + [task.prompt for task in plan.tasks]
    prompts.sort(key=lambda prompt: (bool(prompt.tools), prompt.settings.is_constrained))
    # The template may refuse single turns of a conversation that it otherwise takes.
    accepted = (prompt for prompt in reversed(prompts) if _is_accepted(plan, prompt))
    prompt = next(accepted, NEUTRAL_PROMPT)
    return Preflight(
        policy=trainer.policy,
        backend=trainer.backend,
        config=trainer.config,
        prompt=prompt.with_thinking(plan.config.thinking),
        longest_prompt=plan.longest_prompt,
        needs_tools=bool(prompt.tools),
    )


def _is_accepted(plan: TrainingPlan, prompt: Prompt) -> bool:
    try:
        plan.tokeniser.prompt(prompt)
    except TemplateRefusal:
        return False
    return True
