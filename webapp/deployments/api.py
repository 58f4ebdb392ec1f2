from typing import Any

from django.forms import model_to_dict
from django.http import FileResponse
from django.shortcuts import get_object_or_404
from ninja import Router
from pydantic import BaseModel

from webapp.deployments import actions
from webapp.deployments.downloads import adapter_download
from webapp.deployments.models import Adapter, Candidate, Champion, Replica, candidate_named
from webapp.deployments.requests import Prices, ProviderRequest, ReplicaRequest
from webapp.projects.access import KeyRequest

router = Router(tags=["candidates"])


class FallbackRequest(BaseModel):
    candidate: str | None


def _describe(adapter: Adapter) -> dict[str, Any]:
    lineage = ["name", "base_revision", "rubric_version", "config", "seed"]
    return model_to_dict(adapter, lineage) | {
        "path": str(adapter.path),
        "parent": adapter.parent and adapter.parent.name,
        "tasks": len(adapter.task_ids),
    }


def describe_candidate(candidate: Candidate) -> dict[str, Any]:
    own = ["name", "model", "system_prompt", "decoding", "thinking"]
    own += ["input_price", "output_price"]
    standing = Champion.objects.get(project=candidate.project_id)
    return model_to_dict(candidate, own) | {
        "champion": candidate.pk == standing.candidate_id,
        "fallback": candidate.pk == standing.fallback_id,
        "based_on": candidate.based_on and candidate.based_on.name,
        "selection": candidate.method and candidate.method.model_dump(),
        "deployment": candidate.endpoint_id,
        "adapter": candidate.adapter and _describe(candidate.adapter),
        "tainted_by": (tainted := candidate.tainted_by) and tainted.name,
    }


def _describe_replica(replica: Replica) -> dict[str, Any]:
    adapters = [
        {"name": placement.adapter.name}
        | model_to_dict(placement, ["fit", "finding", "retired_at"])
        for placement in replica.placements.select_related("adapter")
    ]
    own = ["id", "url", "adapter_folder", "error", "checked_at"]
    return model_to_dict(replica, own) | {"adapters": adapters}


@router.get("/candidates")
def list_candidates(request: KeyRequest) -> dict[str, Any]:
    candidates = request.auth.project.candidates.select_related("adapter__parent").order_by("pk")
    return {"items": [*map(describe_candidate, candidates)]}


@router.post("/candidates")
def post_candidate(request: KeyRequest, body: ProviderRequest) -> dict[str, Any]:
    """Adds another provider's model."""
    key = request.auth
    return describe_candidate(
        actions.add_provider(project=key.project, asked=body, actor=key.actor)
    )


@router.put("/candidates/{name}/prices")
def put_prices(request: KeyRequest, name: str, body: Prices) -> dict[str, Any]:
    candidate = candidate_named(request.auth.project, name)
    actions.set_prices(candidate=candidate, prices=body, actor=request.auth.actor)
    return body.model_dump()


@router.put("/fallback")
def put_fallback(request: KeyRequest, body: FallbackRequest) -> dict[str, Any]:
    """The candidate that answers when the champion fails, or null."""
    project = request.auth.project
    candidate = None if body.candidate is None else candidate_named(project, body.candidate)
    actions.set_fallback(project=project, candidate=candidate, actor=request.auth.actor)
    return body.model_dump()


@router.get("/deployments")
def list_deployments(request: KeyRequest) -> dict[str, Any]:
    items = [
        {
            "id": endpoint.pk,
            "external": endpoint.external,
            "replicas": [*map(_describe_replica, endpoint.replicas.all())],
        }
        for endpoint in request.auth.project.endpoints.order_by("pk")
    ]
    return {"items": items}


@router.post("/deployments/{int:deployment}/replicas")
def post_replica(request: KeyRequest, deployment: int, body: ReplicaRequest) -> dict[str, Any]:
    """Adds a replica, or changes the one at that address."""
    endpoint = get_object_or_404(request.auth.project.endpoints, pk=deployment)
    replica = actions.set_replica(endpoint=endpoint, asked=body, actor=request.auth.actor)
    return _describe_replica(replica)


@router.delete("/replicas/{int:replica}")
def delete_replica(request: KeyRequest, replica: int) -> dict[str, Any]:
    found = get_object_or_404(Replica, endpoint__project=request.auth.project, pk=replica)
    actions.remove_replica(replica=found, actor=request.auth.actor)
    return {}


@router.get("/candidates/{name}/adapter")
def download_adapter(request: KeyRequest, name: str) -> FileResponse:
    """A zip of its peft folder."""
    adapters = request.auth.project.adapters
    return adapter_download(get_object_or_404(adapters, candidate__name=name.replace("\x00", " ")))
