"""The API's routes for reading and saving rubrics, and for confirmed hacks."""

from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import get_object_or_404
from ninja import Router

from learning.rewards.terms import Rubric
from webapp.core.responses import Empty
from webapp.projects.access import KeyRequest
from webapp.rubrics import drafts_api, inspection_api, judge_api
from webapp.rubrics.actions import remove_hack, save_rubric
from webapp.rubrics.models import RubricVersion, current_rubric, suite_check_of
from webapp.rubrics.responses import (
    HackList,
    HackResponse,
    RubricDetailResponse,
    RubricList,
    RubricResponse,
    SavedRubricResponse,
    SuiteCheckResponse,
)
from webapp.rubrics.yaml_format import as_yaml

router = Router(tags=["rubrics"], exclude_unset=True, by_alias=True)
router.add_router("", inspection_api.router)
router.add_router("", drafts_api.router)
router.add_router("", judge_api.router)

_FILE_SCHEMA = {"type": "object", "properties": {"terms": {"type": "array"}}, "required": ["terms"]}
_YAML_DOWNLOAD = {
    "responses": {
        200: {"description": "OK", "content": {"application/yaml": {"schema": _FILE_SCHEMA}}}
    }
}


@router.get("/rubrics", response=RubricList)
def list_rubrics(request: KeyRequest) -> RubricList:
    """List the rubric's versions, newest first. The newest is the one in use."""
    versions = request.auth.project.rubric_versions.all()
    return RubricList(items=[_describe(version) for version in versions])


@router.post("/rubrics", response=SavedRubricResponse)
def post_rubric(request: KeyRequest, body: Rubric) -> SavedRubricResponse:
    """Save the terms as a new version, unless they equal those in use."""
    key = request.auth
    with transaction.atomic():
        key.project.lock()
        earlier = current_rubric(key.project)
        version = save_rubric(project=key.project, rubric=body, actor=key.actor)
    return SavedRubricResponse(**dict(_describe(version)), changed=version != earlier)


@router.get("/rubrics/{int:number}", response=RubricDetailResponse)
def get_rubric(request: KeyRequest, number: int) -> RubricDetailResponse:
    """Return one version, with how it does on the project's confirmed hacks."""
    version = get_object_or_404(request.auth.project.rubric_versions, number=number)
    return RubricDetailResponse(
        version=version.number,
        terms=version.terms,
        author=version.author,
        confirmed_hacks=_describe_suite_check(version),
    )


@router.get("/rubrics/{int:number}/yaml", openapi_extra=_YAML_DOWNLOAD)
def download_rubric(request: KeyRequest, number: int) -> HttpResponse:
    """Download one version, as the file that `tracewheel rubric apply` reads."""
    version = get_object_or_404(request.auth.project.rubric_versions, number=number)
    return HttpResponse(as_yaml(version.terms), content_type="application/yaml; charset=utf-8")


@router.get("/hacks", response=HackList)
def list_hacks(request: KeyRequest) -> HackList:
    """List the confirmed hacks, on which every new version of the rubric is checked."""
    hacks = request.auth.project.hacks.all()
    items = [HackResponse.model_validate(hack, from_attributes=True) for hack in hacks]
    return HackList(items=items)


@router.delete("/hacks/{int:pk}", response=Empty)
def delete_hack(request: KeyRequest, pk: int) -> Empty:
    """Remove a confirmed hack."""
    hack = get_object_or_404(request.auth.project.hacks, pk=pk)
    remove_hack(hack=hack, actor=request.auth.actor)
    return Empty()


def _describe(version: RubricVersion) -> RubricResponse:
    return RubricResponse(version=version.number, terms=version.terms, author=version.author)


def _describe_suite_check(version: RubricVersion) -> SuiteCheckResponse | None:
    check = suite_check_of(version)
    if check is None:
        return None

    findings = check.result
    if findings is None:
        return SuiteCheckResponse(state=check.state, error=check.error)
    return SuiteCheckResponse(
        state=check.state,
        error=check.error,
        cases=findings.cases,
        stopped=findings.stopped,
    )
