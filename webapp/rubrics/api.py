"""The API's routes for reading and saving rubrics."""

from django.shortcuts import get_object_or_404
from ninja import Router

from learning.rewards.terms import Rubric
from webapp.projects.access import KeyRequest
from webapp.rubrics.actions import save_rubric
from webapp.rubrics.models import RubricVersion, suite_check_of
from webapp.rubrics.responses import (
    RubricDetailResponse,
    RubricList,
    RubricResponse,
    SuiteCheckResponse,
)

router = Router(tags=["rubrics"], exclude_unset=True, by_alias=True)


@router.get("/rubrics", response=RubricList)
def list_rubrics(request: KeyRequest) -> RubricList:
    """List the rubric's versions, newest first. The newest is the one in use."""
    versions = request.auth.project.rubric_versions.all()
    return RubricList(items=[_describe(version) for version in versions])


@router.post("/rubrics", response=RubricResponse)
def post_rubric(request: KeyRequest, body: Rubric) -> RubricResponse:
    """Save the terms as a new version, unless they equal those in use."""
    key = request.auth
    version = save_rubric(project=key.project, rubric=body, actor=key.actor)
    return _describe(version)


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
