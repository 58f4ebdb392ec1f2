"""The API's routes for variants, prompt trials and optimisations."""

from django.shortcuts import get_object_or_404
from ninja import Router

from learning.types.system_prompt import parse_template
from webapp.deployments.api import describe_candidate
from webapp.deployments.app_prompt import RecentPrompts
from webapp.deployments.models import champion_of
from webapp.deployments.responses import CandidateResponse
from webapp.projects.access import KeyRequest
from webapp.prompts import actions, requests
from webapp.prompts.findings import OptimisationFindings, PromptTrialFindings
from webapp.prompts.models import Optimisation, PromptTrial
from webapp.prompts.responses import AppPromptResponse, OptimisationResponse, PromptTrialResponse
from webapp.prompts.variants import add_variant

router = Router(tags=["challengers"], exclude_unset=True, by_alias=True)


def _describe_trial(trial: PromptTrial) -> PromptTrialResponse:
    return PromptTrialResponse.of(trial, findings=trial.report or PromptTrialFindings())


def _describe_optimisation(job: Optimisation) -> OptimisationResponse:
    return OptimisationResponse.of(
        job,
        findings=job.report or OptimisationFindings(),
        budget=job.budget,
        spent=job.spent,
        result=job.result.name if job.result else None,
    )


@router.get("/app-prompt", response=AppPromptResponse)
def get_app_prompt(request: KeyRequest) -> AppPromptResponse:
    """Return the app's system prompt, with the variables that a new prompt can keep."""
    project = request.auth.project
    recent = RecentPrompts(project)
    app_prompt = recent.template(earlier=champion_of(project).app_prompt)
    return AppPromptResponse(
        app_prompt=app_prompt,
        variables=parse_template(app_prompt).variables,
        traces=len(recent.texts),
        misfits=recent.count_misfits(app_prompt),
    )


@router.post("/variants", response=CandidateResponse)
def post_variant(request: KeyRequest, body: requests.VariantRequest) -> CandidateResponse:
    """Add a candidate with another prompt or base model, or that picks among several samples."""
    key = request.auth
    candidate = add_variant(project=key.project, asked=body, actor=key.actor)
    return describe_candidate(candidate)


@router.post("/prompt-trials", response=PromptTrialResponse)
def post_trial(request: KeyRequest, body: requests.TrialRequest) -> PromptTrialResponse:
    """Try a system prompt on the latest flagged training tasks."""
    key = request.auth
    trial = actions.start_trial(project=key.project, asked=body, actor=key.actor)
    return _describe_trial(trial)


@router.get("/prompt-trials/{int:pk}", response=PromptTrialResponse)
def get_prompt_trial(request: KeyRequest, pk: int) -> PromptTrialResponse:
    """Return a trial's state, and its findings once it is done."""
    trial = get_object_or_404(request.auth.project.prompttrials, pk=pk)
    return _describe_trial(trial)


@router.post("/optimisations", response=OptimisationResponse)
def post_optimisation(
    request: KeyRequest, body: requests.OptimisationRequest
) -> OptimisationResponse:
    """Search for a better system prompt. `result` names its candidate, if one is found."""
    key = request.auth
    job = actions.start_optimisation(project=key.project, asked=body, actor=key.actor)
    return _describe_optimisation(job)


@router.get("/optimisations/{int:pk}", response=OptimisationResponse)
def get_optimisation(request: KeyRequest, pk: int) -> OptimisationResponse:
    """Return an optimisation's progress, and its findings once it is done."""
    job = get_object_or_404(request.auth.project.optimisations, pk=pk)
    return _describe_optimisation(job)


@router.post("/prompt-trials/{int:pk}/cancel", response=PromptTrialResponse)
def post_prompt_trial_cancel(request: KeyRequest, pk: int) -> PromptTrialResponse:
    """Cancel a trial, unless it has ended."""
    get_object_or_404(request.auth.project.prompttrials, pk=pk).cancel()
    return get_prompt_trial(request, pk)


@router.post("/optimisations/{int:pk}/cancel", response=OptimisationResponse)
def post_optimisation_cancel(request: KeyRequest, pk: int) -> OptimisationResponse:
    """Cancel an optimisation, unless it has ended."""
    get_object_or_404(request.auth.project.optimisations, pk=pk).cancel()
    return get_optimisation(request, pk)
