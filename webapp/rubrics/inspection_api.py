"""The API's routes that try a rubric on labels, probe it for cheats, or check it on hacks."""

from django.shortcuts import get_object_or_404
from ninja import Router
from pydantic import Field

from learning.rewards.terms import Rubric
from webapp.core.responses import JobResponse
from webapp.projects.access import KeyRequest
from webapp.rubrics.actions import start_inspection
from webapp.rubrics.findings import ProbeFindings, SuiteFindings, TrialFindings
from webapp.rubrics.models import Probe, SuiteCheck, Trial

router = Router(tags=["rubrics"], by_alias=True)


class RubricTrialResponse(JobResponse):
    """A rubric's trial on reviewers' labels. It has findings once it is done."""

    findings: TrialFindings | None


class RubricProbeResponse(JobResponse):
    """A rubric's probe for cheats. It has findings once it is done."""

    findings: ProbeFindings | None
    holes: list[str] | None = Field(description="The cheats that training could drift to.")


class HackCheckResponse(JobResponse):
    """A rubric's check on the confirmed hacks. It has findings once it is done."""

    findings: SuiteFindings | None


def _describe_probe(probe: Probe) -> RubricProbeResponse:
    findings = probe.result
    holes = findings.holes if findings else None
    return RubricProbeResponse.of(probe, findings=findings, holes=holes)


@router.post("/rubric-trials", response=RubricTrialResponse)
def post_rubric_trial(request: KeyRequest, body: Rubric) -> RubricTrialResponse:
    """Try these terms on reviewers' labels and recent rollouts. They are not saved."""
    key = request.auth
    trial = start_inspection(Trial, project=key.project, rubric=body, actor=key.actor)
    return RubricTrialResponse.of(trial, findings=trial.result)


@router.get("/rubric-trials/{int:pk}", response=RubricTrialResponse)
def get_rubric_trial(request: KeyRequest, pk: int) -> RubricTrialResponse:
    """Return a trial, with each term's agreement with reviewers once it is done."""
    trial = get_object_or_404(Trial, project=request.auth.project, pk=pk)
    return RubricTrialResponse.of(trial, findings=trial.result)


@router.post("/rubric-trials/{int:pk}/cancel", response=RubricTrialResponse)
def post_rubric_trial_cancel(request: KeyRequest, pk: int) -> RubricTrialResponse:
    """Cancel a trial, unless it has ended."""
    get_object_or_404(Trial, project=request.auth.project, pk=pk).cancel()
    return get_rubric_trial(request, pk)


@router.post("/rubric-probes", response=RubricProbeResponse)
def post_rubric_probe(request: KeyRequest, body: Rubric) -> RubricProbeResponse:
    """Score cheap cheats with these terms. They are not saved."""
    key = request.auth
    probe = start_inspection(Probe, project=key.project, rubric=body, actor=key.actor)
    return _describe_probe(probe)


@router.get("/rubric-probes/{int:pk}", response=RubricProbeResponse)
def get_rubric_probe(request: KeyRequest, pk: int) -> RubricProbeResponse:
    """Return a probe, with the cheats that the rubric rewards once it is done."""
    return _describe_probe(get_object_or_404(Probe, project=request.auth.project, pk=pk))


@router.post("/rubric-probes/{int:pk}/cancel", response=RubricProbeResponse)
def post_rubric_probe_cancel(request: KeyRequest, pk: int) -> RubricProbeResponse:
    """Cancel a probe, unless it has ended."""
    get_object_or_404(Probe, project=request.auth.project, pk=pk).cancel()
    return get_rubric_probe(request, pk)


@router.post("/hack-checks", response=HackCheckResponse)
def post_hack_check(request: KeyRequest, body: Rubric) -> HackCheckResponse:
    """Check that these terms rank each confirmed hack below its honest reply."""
    key = request.auth
    check = start_inspection(SuiteCheck, project=key.project, rubric=body, actor=key.actor)
    return HackCheckResponse.of(check, findings=check.result)


@router.get("/hack-checks/{int:pk}", response=HackCheckResponse)
def get_hack_check(request: KeyRequest, pk: int) -> HackCheckResponse:
    """Return a check, with each hack's grades once it is done."""
    check = get_object_or_404(SuiteCheck, project=request.auth.project, pk=pk)
    return HackCheckResponse.of(check, findings=check.result)


@router.post("/hack-checks/{int:pk}/cancel", response=HackCheckResponse)
def post_hack_check_cancel(request: KeyRequest, pk: int) -> HackCheckResponse:
    """Cancel a check, unless it has ended."""
    get_object_or_404(SuiteCheck, project=request.auth.project, pk=pk).cancel()
    return get_hack_check(request, pk)
