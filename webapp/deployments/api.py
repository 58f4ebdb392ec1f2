"""The API's routes for candidates, deployments and replicas."""

from django.http import FileResponse
from django.shortcuts import get_object_or_404
from ninja import Router

from learning.sampling.best_of_n import Selection
from webapp.core.storage.files import store
from webapp.deployments import actions
from webapp.deployments.downloads import adapter_download
from webapp.deployments.models import (
    Adapter,
    Candidate,
    Champion,
    Endpoint,
    Replica,
    candidate_named,
    endpoints_in_use,
)
from webapp.deployments.requests import FallbackRequest, Prices, ProviderRequest, ReplicaRequest
from webapp.deployments.responses import (
    CandidateAdapterResponse,
    CandidateListResponse,
    CandidateResponse,
    CandidateSelectionResponse,
    DeploymentListResponse,
    DeploymentResponse,
    FallbackResponse,
    PlacementResponse,
    PricesResponse,
    ReplicaRemovedResponse,
    ReplicaResponse,
)
from webapp.projects.access import KeyRequest

router = Router(tags=["candidates"], exclude_unset=True, by_alias=True)

_ZIP_DOWNLOAD = {
    "responses": {
        200: {
            "description": "OK",
            "content": {"application/zip": {"schema": {"type": "string", "format": "binary"}}},
        }
    }
}


def describe_candidate(candidate: Candidate) -> CandidateResponse:
    champion = Champion.objects.get(project=candidate.project_id)
    selection = candidate.method
    tainted_by = candidate.tainted_by
    return CandidateResponse(
        name=candidate.name,
        model=candidate.model,
        system_prompt=candidate.system_prompt,
        app_prompt=candidate.app_prompt,
        prompt_variables=candidate.prompt.variables,
        decoding=candidate.decoding,
        thinking=candidate.thinking,
        input_price=candidate.input_price,
        output_price=candidate.output_price,
        champion=candidate.pk == champion.candidate_id,
        fallback=candidate.pk == champion.fallback_id,
        based_on=candidate.based_on.name if candidate.based_on else None,
        selection=_describe_selection(selection) if selection else None,
        deployment=candidate.endpoint_id,
        adapter=_describe_adapter(candidate.adapter) if candidate.adapter else None,
        tainted_by=tainted_by.name if tainted_by else None,
    )


def _describe_selection(selection: Selection) -> CandidateSelectionResponse:
    return CandidateSelectionResponse(
        method=selection.method,
        samples=selection.samples,
        temperature=selection.temperature,
    )


def _describe_adapter(adapter: Adapter) -> CandidateAdapterResponse:
    return CandidateAdapterResponse(
        name=adapter.name,
        base_revision=adapter.base_revision,
        rubric_version=adapter.rubric_version,
        config=adapter.config,
        seed=adapter.seed,
        path=store().address(adapter.stored_as),
        parent=adapter.parent.name if adapter.parent else None,
        tasks=len(adapter.task_ids),
    )


def _describe_deployment(endpoint: Endpoint) -> DeploymentResponse:
    return DeploymentResponse(
        id=endpoint.pk,
        external=endpoint.external,
        replicas=[_describe_replica(replica) for replica in endpoint.replicas.all()],
    )


def _describe_replica(replica: Replica) -> ReplicaResponse:
    placements = [
        PlacementResponse(
            name=placement.adapter.name,
            fit=placement.fit,
            finding=placement.finding,
            retired_at=placement.retired_at,
        )
        for placement in replica.placements.select_related("adapter")
    ]
    return ReplicaResponse(
        id=replica.pk,
        url=replica.url,
        adapter_folder=replica.adapter_folder,
        error=replica.error,
        checked_at=replica.checked_at,
        adapters=placements,
    )


@router.get("/candidates", response=CandidateListResponse)
def list_candidates(request: KeyRequest) -> CandidateListResponse:
    """List the project's candidates, oldest first."""
    project = request.auth.project
    candidates = project.candidates.listed().select_related("adapter__parent").order_by("pk")
    return CandidateListResponse(items=[describe_candidate(candidate) for candidate in candidates])


@router.post("/candidates", response=CandidateResponse)
def post_candidate(request: KeyRequest, body: ProviderRequest) -> CandidateResponse:
    """Add another provider's model as a candidate."""
    key = request.auth
    candidate = actions.add_provider(project=key.project, provider=body, actor=key.actor)
    return describe_candidate(candidate)


@router.put("/candidates/{name}/prices", response=PricesResponse)
def put_prices(request: KeyRequest, name: str, body: Prices) -> PricesResponse:
    """Set the prices of every candidate that has this one's model and deployment."""
    key = request.auth
    candidate = candidate_named(key.project, name)
    actions.set_prices(candidate=candidate, prices=body, actor=key.actor)
    return PricesResponse(input_price=body.input_price, output_price=body.output_price)


@router.put("/fallback", response=FallbackResponse)
def put_fallback(request: KeyRequest, body: FallbackRequest) -> FallbackResponse:
    """Choose the candidate that answers when the champion fails. Send null to have none."""
    key = request.auth
    champion = actions.set_fallback(project=key.project, asked=body, actor=key.actor)
    return FallbackResponse(candidate=body.candidate, seconds=champion.fallback_seconds)


@router.get("/deployments", response=DeploymentListResponse)
def list_deployments(request: KeyRequest) -> DeploymentListResponse:
    """List the project's deployments, with each replica's health and adapters."""
    endpoints = endpoints_in_use(request.auth.project)
    return DeploymentListResponse(items=[_describe_deployment(endpoint) for endpoint in endpoints])


@router.post("/deployments/{int:deployment}/replicas", response=ReplicaResponse)
def post_replica(request: KeyRequest, deployment: int, body: ReplicaRequest) -> ReplicaResponse:
    """Add a replica, or change the one at that address."""
    key = request.auth
    endpoint = get_object_or_404(key.project.endpoints, pk=deployment)
    replica = actions.set_replica(endpoint=endpoint, request=body, actor=key.actor)
    return _describe_replica(replica)


@router.delete("/replicas/{int:replica}", response=ReplicaRemovedResponse)
def delete_replica(request: KeyRequest, replica: int) -> ReplicaRemovedResponse:
    """Remove a replica, unless it is its deployment's last."""
    key = request.auth
    row = get_object_or_404(Replica, endpoint__project=key.project, pk=replica)
    actions.remove_replica(replica=row, actor=key.actor)
    return ReplicaRemovedResponse()


@router.get("/candidates/{name}/adapter", openapi_extra=_ZIP_DOWNLOAD)
def download_adapter(request: KeyRequest, name: str) -> FileResponse:
    """Download a candidate's adapter, as a zip of its peft folder."""
    # PostgreSQL refuses a query that holds a null character.
    name = name.replace("\x00", " ")
    adapter = get_object_or_404(request.auth.project.adapters, candidate__name=name)
    return adapter_download(adapter)
