"""Starts and finishes the jobs that try or optimise a system prompt."""

from django.db import transaction

from learning.types.json_values import storable, storable_text
from learning.types.system_prompt import SystemPrompt
from webapp.core.jobs import State
from webapp.evals.candidate_jobs import refuse_if_active, start_candidate_job
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.prompts.current_prompt import edited_prompt
from webapp.prompts.findings import OptimisationFindings
from webapp.prompts.models import Optimisation, PromptTrial
from webapp.prompts.requests import OptimisationRequest, TrialRequest, VariantRequest
from webapp.prompts.variants import add_variant, candidate_or_champion

_TRIALS_KEPT = 20


@transaction.atomic
def start_trial(*, project: Project, asked: TrialRequest, actor: str) -> PromptTrial:
    """Queue a trial of a system prompt, and delete the oldest trials."""
    project.lock()
    for old_trial in project.prompttrials.order_by("-pk")[_TRIALS_KEPT:]:
        old_trial.delete()

    candidate = candidate_or_champion(project, asked.candidate)
    prompt = edited_prompt(candidate, asked.system_prompt, asked.app_prompt)
    return start_candidate_job(
        PromptTrial, candidate, actor, prompt=prompt.text, app_prompt=prompt.app_prompt
    )


@transaction.atomic
def start_optimisation(*, project: Project, asked: OptimisationRequest, actor: str) -> Optimisation:
    """Queue a search for a better system prompt, unless one is under way."""
    project.lock()
    refuse_if_active(project.optimisations.all(), "An optimisation")
    audit(project, actor, "prompt.optimise", budget=asked.budget)
    return start_candidate_job(
        Optimisation,
        candidate_or_champion(project, asked.candidate),
        actor,
        budget=asked.budget,
        prompt_tokens=asked.prompt_tokens,
    )


@transaction.atomic
def finish_optimisation(
    *,
    job: Optimisation,
    better_prompt: SystemPrompt | None,
    findings: OptimisationFindings,
    learnt: set[str],
) -> None:
    """End the job, and add a candidate with the better prompt if it found one."""
    job.project.lock()
    stored_findings = storable(findings.as_json(), set())
    ended = job.end(State.DONE, findings=stored_findings, learnt=sorted(learnt))
    if not ended or not better_prompt:
        return

    variant = VariantRequest(
        candidate=job.candidate.name,
        system_prompt=storable_text(better_prompt.text),
        app_prompt=better_prompt.app_prompt,
    )
    job.result = add_variant(
        project=job.project,
        asked=variant,
        actor=job.author,
        optimised_for=job.rubric_version.number,
    )
    job.save(update_fields=["result"])
