from typing import Any

from django.forms import model_to_dict
from django.http import FileResponse
from django.shortcuts import get_object_or_404
from ninja import Router

from webapp.deployments.downloads import adapter_download
from webapp.deployments.models import Adapter, champion_of
from webapp.projects.access import KeyRequest

router = Router(tags=["candidates"])


def _describe(adapter: Adapter) -> dict[str, Any]:
    lineage = ["name", "base_revision", "rubric_version", "config", "seed"]
    return model_to_dict(adapter, lineage) | {
        "path": str(adapter.path),
        "parent": adapter.parent and adapter.parent.name,
        "tasks": len(adapter.task_ids),
    }


@router.get("/candidates")
def list_candidates(request: KeyRequest) -> dict[str, Any]:
    project = request.auth.project
    champion = champion_of(project)
    items = [
        model_to_dict(candidate, ["name", "model", "system_prompt", "decoding"])
        | {
            "champion": candidate == champion,
            "adapter": candidate.adapter and _describe(candidate.adapter),
        }
        for candidate in project.candidates.select_related("adapter__parent").order_by("pk")
    ]
    return {"items": items}


@router.get("/candidates/{name}/adapter")
def download_adapter(request: KeyRequest, name: str) -> FileResponse:
    """A zip of its peft folder."""
    adapters = request.auth.project.adapters
    return adapter_download(get_object_or_404(adapters, candidate__name=name.replace("\x00", " ")))
