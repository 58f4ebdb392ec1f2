"""Describes each stage of the loop for the home page: traffic, labels, rubric, run and release."""

from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum

from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.utils import timezone
from django.utils.timesince import timesince

from webapp.onboarding.progress import Progress
from webapp.traces.models import Source

_QUIET_AFTER = timedelta(days=1)
_SOURCE_NAMES = {
    Source.REVIEWER: "reviewers",
    Source.SIMULATED: "simulated reviewers",
    Source.USER: "end users",
    Source.JUDGE: "judges",
}


class StageName(StrEnum):
    TRAFFIC = "Traffic"
    LABELS = "Labels"
    RUBRIC = "Rubric"
    RUN = "Run"
    RELEASE = "Release"


@dataclass(frozen=True)
class Stage:
    """One card of the loop."""

    name: StageName
    url: str
    count: str
    unit: str
    """What is counted, which follows the count."""
    state: str
    tone: str = ""
    """The CSS class of the state's badge."""
    detail: str = ""


def stages_of(progress: Progress) -> list[Stage]:
    """Return the stages in the order of the loop."""
    return [describe(progress) for describe in (_traffic, _labels, _rubric, _run, _release)]


def _traffic(progress: Progress) -> Stage:
    url = reverse("traces", args=[progress.project])
    count = str(progress.traces)
    unit = f"trace{pluralize(progress.traces.value)}"
    arrival = progress.last_arrival
    if arrival is None:
        return Stage(StageName.TRAFFIC, url, count, unit, "Not connected")

    age = timezone.now() - arrival
    detail = "The latest just now"
    if age >= timedelta(minutes=1):
        detail = f"The latest {timesince(arrival, depth=1)} ago"
    if age > _QUIET_AFTER:
        return Stage(StageName.TRAFFIC, url, count, unit, "Quiet", detail=detail)
    return Stage(StageName.TRAFFIC, url, count, unit, "Arriving", "good", detail)


def _labels(progress: Progress) -> Stage:
    """Count each source by itself. The most trusted one that has any labels comes first."""
    labels = progress.labels
    first, *others = [source for source in Source if labels[source]] or [Source.REVIEWER]
    state = "Enough to train"
    if not any(labels.values()):
        state = "None yet"
    elif progress.lacks_labels:
        state = "More needed"
    return Stage(
        name=StageName.LABELS,
        url=reverse("traces", args=[progress.project]) + f"?source={first}",
        count=str(labels[first]),
        unit=f"from {_SOURCE_NAMES[first]}",
        state=state,
        tone="" if progress.lacks_labels else "good",
        detail=", ".join(f"{labels[source]} from {_SOURCE_NAMES[source]}" for source in others),
    )


def _rubric(progress: Progress) -> Stage:
    state = "Ready"
    tone = "good"
    if progress.lets_hacks_pass:
        state = "Lets a hack pass"
        tone = "bad"
    elif any(term.may_be_chance for term in progress.doubtful_terms):
        state = "May be chance"
        tone = "bad"
    elif progress.doubtful_terms:
        state = "Not measured"
        tone = ""

    version = progress.rubric_version
    terms = len(version.terms)
    return Stage(
        name=StageName.RUBRIC,
        url=reverse("rubric", args=[progress.project]),
        count=str(terms),
        unit=f"term{pluralize(terms)}",
        state=state,
        tone=tone,
        detail=f"Version {version.number}",
    )


def _run(progress: Progress) -> Stage:
    url = reverse("runs", args=[progress.project])
    run = progress.last_run
    if run is None:
        return Stage(StageName.RUN, url, "0", "runs", "None yet")

    detail = ""
    if run.active:
        detail = f"Step {run.step} of {run.steps}" if run.steps else run.get_stage_display()
    elif progress.new_labels is not None:
        detail = f"{progress.new_labels:,} new label{pluralize(progress.new_labels)} to learn from"
    return Stage(
        name=StageName.RUN,
        url=url,
        count=str(run.number),
        unit=f"run{pluralize(run.number)}",
        state=run.status.capitalize(),
        tone=run.status,
        detail=detail,
    )


def _release(progress: Progress) -> Stage:
    release = progress.last_release
    return Stage(
        name=StageName.RELEASE,
        url=reverse("releases", args=[progress.project]),
        count=str(progress.promotions),
        unit=f"promoted, of {release.number}" if release else "promoted",
        state=release.get_status_display() if release else "None yet",
        tone=release.status if release else "",
        detail=f"The champion is {progress.champion}",
    )
