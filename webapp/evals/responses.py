"""What the API says about online evals, and about any job that asks a candidate."""

from datetime import datetime
from typing import Any, Self

from learning.types.records import Record
from webapp.core.jobs import State
from webapp.evals.models import CandidateJob, RuleKind
from webapp.evals.pass_rates import PassRates
from webapp.evals.records import RuleCalibration


class CandidateJobResponse(Record):
    """The fields that every job that asks a candidate has."""

    id: int
    state: State
    error: str
    candidate: str

    @classmethod
    def of(cls, job: CandidateJob, **own_fields: Any) -> Self:
        """Describe a job. `own_fields` are those that the subclass adds."""
        return cls(
            id=job.pk,
            state=State(job.state),
            error=job.error,
            candidate=job.candidate.name,
            **own_fields,
        )


class EvalRuleResponse(Record):
    """An online eval, with its recent pass rate."""

    id: int
    name: str
    kind: RuleKind
    filter: dict[str, Any]
    """The conditions on the traces that it scores, named as in the list of traces."""
    sample_percent: float
    paused: bool
    rubric_version: int | None
    """It is null for a rule that reads next messages."""
    last_30_days: PassRates
    calibration: RuleCalibration | None
    """Only a rule that reads next messages has one, once reviewers have labelled its replies."""


class EvalRuleList(Record):
    items: list[EvalRuleResponse]


class AlertResponse(Record):
    """A drop in an online eval's pass rate."""

    id: int
    rule: int
    text: str
    since: datetime
    until: datetime


class AlertList(Record):
    items: list[AlertResponse]
