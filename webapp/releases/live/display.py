"""An experiment's evidence, as a release's page shows it."""

from dataclasses import dataclass
from urllib.parse import urlencode

from django.template.defaultfilters import floatformat

from webapp.core.template_filters import per_thousand, percent
from webapp.releases.evidence import GuardrailMetrics, LiveEvidence
from webapp.releases.live.guardrails import FIRST_CALL
from webapp.releases.live.plots import interval_plot
from webapp.releases.models import Release

# More calls than this in a unit suggest that many conversations are counted as one.
_SUSPICIOUS_CALLS_PER_UNIT = 50

_GUARDRAIL_TITLES = {
    "errors": "Failed calls",
    "abandoned": "Abandoned or refused calls",
    "latency": "Latency, ms",
    "length": "Length, characters",
    "cost": "Cost of 1,000 calls",
    "tool": "Calls {name}",
    "veto": "Trips “{name}”",
}


@dataclass(frozen=True)
class ArmDisplay:
    """One arm's metric, with the units behind it."""

    release_number: int
    candidate_name: str
    mean: float | None
    rated_units: int
    enrolled_units: int | None

    @property
    def query(self) -> str:
        """The filter that lists the conversations of this arm."""
        return urlencode({"release": self.release_number, "adapter": self.candidate_name})

    @property
    def suffix(self) -> str:
        """What follows the number of rated units. Some stored evidence has no enrolment."""
        return "" if self.enrolled_units is None else f"; {self.enrolled_units} enrolled"


@dataclass(frozen=True)
class GuardrailRow:
    """A row of the guardrails' table, with each arm's mean as text."""

    title: str
    calls_seen: str
    champion: str
    challenger: str
    units: int
    tripped: bool


@dataclass(frozen=True)
class ExperimentDisplay:
    """The context of `releases/_experiment.html`."""

    evidence: LiveEvidence
    champion: ArmDisplay
    challenger: ArmDisplay
    low: float
    high: float
    plot: str | None
    guardrails: list[GuardrailRow]

    @property
    def arms(self) -> list[ArmDisplay]:
        return [self.champion, self.challenger]

    @property
    def units_look_merged(self) -> bool:
        return self.evidence.calls_per_unit > _SUSPICIOUS_CALLS_PER_UNIT


def display_experiment(release: Release, evidence: LiveEvidence) -> ExperimentDisplay:
    """Prepare the evidence of a release's live test, or of its holdback, for the page."""
    low, high = evidence.interval or (-1.0, 1.0)
    plot = None
    if evidence.history:
        plot = interval_plot(evidence.history, release.rule.live_margin)
    return ExperimentDisplay(
        evidence=evidence,
        champion=ArmDisplay(
            release_number=release.number,
            candidate_name=release.champion.name,
            mean=evidence.champion.mean,
            rated_units=evidence.champion.units,
            enrolled_units=evidence.enrolled.get("champion"),
        ),
        challenger=ArmDisplay(
            release_number=release.number,
            candidate_name=release.challenger.name,
            mean=evidence.challenger.mean,
            rated_units=evidence.challenger.units,
            enrolled_units=evidence.enrolled.get("challenger"),
        ),
        low=low,
        high=high,
        plot=plot,
        guardrails=[_guardrail_row(guardrail) for guardrail in evidence.guardrails],
    )


def _guardrail_row(guardrail: GuardrailMetrics) -> GuardrailRow:
    if guardrail.kind == "veto":
        calls_seen = "early replies"
    elif guardrail.stage == FIRST_CALL:
        calls_seen = "first call"
    else:
        calls_seen = "first ten minutes"
    return GuardrailRow(
        title=_GUARDRAIL_TITLES[guardrail.kind].format(name=guardrail.name),
        calls_seen=calls_seen,
        champion=_format_mean(guardrail.kind, guardrail.champion),
        challenger=_format_mean(guardrail.kind, guardrail.challenger),
        units=guardrail.units,
        tripped=guardrail.tripped,
    )


def _format_mean(kind: str, mean: float | None) -> str:
    if mean is None:
        return "–"
    if kind in ("latency", "length"):
        return floatformat(mean, "0g")
    if kind == "cost":
        return per_thousand(mean)
    return percent(mean)
