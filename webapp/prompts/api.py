from typing import Any

from django.forms import model_to_dict
from django.shortcuts import get_object_or_404
from ninja import Router

from webapp.deployments.api import describe_candidate
from webapp.evals.models import CandidateJob
from webapp.projects.access import KeyRequest
from webapp.prompts import actions, requests
from webapp.prompts.models import Optimisation

router = Router(tags=["challengers"])


def describe_job(job: CandidateJob) -> dict[str, Any]:
    own = model_to_dict(job, ["id", "state", "error", "findings", "budget", "spent"])
    if isinstance(job, Optimisation):
        own["result"] = job.result and job.result.name
    return own | {"candidate": job.candidate.name}


@router.post("/variants")
def post_variant(request: KeyRequest, body: requests.VariantRequest) -> dict[str, Any]:
    """Adds a candidate with another prompt or base model, or that picks among several samples."""
    key = request.auth
    return describe_candidate(actions.add_variant(project=key.project, asked=body, actor=key.actor))


@router.post("/prompt-trials")
def post_trial(request: KeyRequest, body: requests.TrialRequest) -> dict[str, Any]:
    key = request.auth
    return describe_job(actions.start_trial(project=key.project, asked=body, actor=key.actor))


@router.get("/prompt-trials/{int:pk}")
def get_prompt_trial(request: KeyRequest, pk: int) -> dict[str, Any]:
    return describe_job(get_object_or_404(request.auth.project.prompttrials, pk=pk))


@router.post("/optimisations")
def post_optimisation(request: KeyRequest, body: requests.OptimisationRequest) -> dict[str, Any]:
    """Searches for a better system prompt. `result` names its candidate, if one is found."""
    key = request.auth
    return describe_job(
        actions.start_optimisation(project=key.project, asked=body, actor=key.actor)
    )


@router.get("/optimisations/{int:pk}")
def get_optimisation(request: KeyRequest, pk: int) -> dict[str, Any]:
    return describe_job(get_object_or_404(request.auth.project.optimisations, pk=pk))
