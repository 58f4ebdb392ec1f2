from django.db import models

from webapp.core.queues import JobQueue
from webapp.deployments.models import Candidate
from webapp.evals.models import CandidateJob


class PromptTrial(CandidateJob):
    queue = JobQueue.JUDGING

    prompt = models.TextField()

    def run(self) -> None:
        from webapp.prompts.trials import run_trial

        run_trial(self)


class Optimisation(CandidateJob):
    queue = JobQueue.JUDGING

    # In the candidate's replies.
    budget = models.PositiveIntegerField()
    prompt_tokens = models.PositiveIntegerField()
    spent = models.PositiveIntegerField(default=0)
    # The ids of the tasks that the writer saw, and their users' keys, as an adapter keeps them.
    learnt = models.JSONField(default=list)
    result = models.ForeignKey(Candidate, models.CASCADE, null=True, related_name="+")

    def run(self) -> None:
        from webapp.prompts.optimisation import run_optimisation

        run_optimisation(self)


def learnt_by_prompt(candidate: Candidate) -> set[str]:
    found = candidate.project.optimisations.filter(result__system_prompt=candidate.system_prompt)
    return {name for learnt in found.values_list("learnt", flat=True) for name in learnt}
