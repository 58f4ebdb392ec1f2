"""The API's routes that import a peft adapter."""

from django.shortcuts import get_object_or_404
from ninja import File, Form, Router, UploadedFile
from pydantic import Field

from learning.errors import UserError
from learning.models.peft_files import MAX_CONFIG_BYTES
from webapp.adapter_imports.actions import start_adapter_import
from webapp.adapter_imports.models import AdapterImport
from webapp.adapter_imports.requests import AdapterImportRequest
from webapp.core.responses import JobResponse
from webapp.projects.access import KeyRequest

router = Router(tags=["candidates"])


class AdapterImportResponse(JobResponse):
    name: str = Field(description="A candidate has this name once the state is done.")
    base_model: str
    rank: int
    weights_sha256: str


def _describe(job: AdapterImport) -> AdapterImportResponse:
    return AdapterImportResponse.of(
        job,
        name=job.name,
        base_model=job.base.model,
        rank=job.origin.rank,
        weights_sha256=job.origin.weights_sha256,
    )


@router.post("/adapter-imports", response=AdapterImportResponse)
def post_adapter_import(
    request: KeyRequest,
    body: Form[AdapterImportRequest],
    config: File[UploadedFile],
    weights: File[UploadedFile],
) -> AdapterImportResponse:
    """Upload adapter_config.json and adapter_model.safetensors. A worker then checks them."""
    # Ninja passes over a form's unknown fields, and a misspelt `base` would choose another model.
    if unknown := request.POST.keys() - AdapterImportRequest.model_fields.keys():
        raise UserError(f"There is no field {min(unknown)[:60]!a}, so check its spelling.")

    job = start_adapter_import(
        project=request.auth.project,
        asked=body,
        config=config.read(MAX_CONFIG_BYTES + 1),
        weights=weights.chunks(),
        actor=request.auth.actor,
    )
    return _describe(job)


@router.get("/adapter-imports/{int:pk}", response=AdapterImportResponse)
def get_adapter_import(request: KeyRequest, pk: int) -> AdapterImportResponse:
    """Return an import. If the adapter does not fit its base model, `error` says why."""
    return _describe(get_object_or_404(request.auth.project.adapter_imports, pk=pk))


@router.post("/adapter-imports/{int:pk}/cancel", response=AdapterImportResponse)
def post_adapter_import_cancel(request: KeyRequest, pk: int) -> AdapterImportResponse:
    """Cancel an import, unless it has ended."""
    get_object_or_404(request.auth.project.adapter_imports, pk=pk).cancel()
    return get_adapter_import(request, pk)
