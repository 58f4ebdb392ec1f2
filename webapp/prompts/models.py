"""The jobs that try and optimise system prompts."""

from django.db import models

from webapp.core.queues import JobQueue
from webapp.deployments.models import Candidate
from webapp.evals.models import CandidateJob
from webapp.prompts.findings import OptimisationFindings, PromptTrialFindings


class PromptTrial(CandidateJob):
    """Answers flagged tasks under the candidate's own prompt and under `prompt`."""

    queue = JobQueue.JUDGING

    prompt = models.TextField()
    # As a candidate's field of this name.
    app_prompt = models.TextField(blank=True, null=True)

    @property
    def report(self) -> PromptTrialFindings | None:
        """Return the findings as a record, or None while there are none."""
        return PromptTrialFindings.model_validate(self.findings) if self.findings else None

    def run(self) -> None:
        from webapp.prompts.trials import run_trial

        run_trial(self)


class Optimisation(CandidateJob):
    """Searches for a system prompt under which the candidate earns a higher reward."""

    queue = JobQueue.JUDGING

    # The budget, and what is spent of it, count the candidate's replies.
    budget = models.PositiveIntegerField()
    prompt_tokens = models.PositiveIntegerField()
    spent = models.PositiveIntegerField(default=0)
    # The ids of the tasks that the writer saw, and their users' keys, as an adapter keeps them.
    learnt = models.JSONField(default=list)
    result = models.ForeignKey(Candidate, models.CASCADE, null=True, related_name="+")

    @property
    def report(self) -> OptimisationFindings | None:
        """Return the findings as a record, or None while there are none."""
        return OptimisationFindings.model_validate(self.findings) if self.findings else None

    def run(self) -> None:
        from webapp.prompts.optimisation import run_optimisation

        run_optimisation(self)


def learnt_by_prompt(candidate: Candidate) -> set[str]:
    """Return the task ids and user keys from which the candidate's prompt was optimised."""
    jobs = candidate.project.optimisations.filter(result__system_prompt=candidate.system_prompt)
    ids_and_keys = set[str]()
    for learnt in jobs.values_list("learnt", flat=True):
        ids_and_keys.update(learnt)
    return ids_and_keys
