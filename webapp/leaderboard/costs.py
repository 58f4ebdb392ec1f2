"""What a candidate costs to serve."""

from dataclasses import dataclass
from typing import Any

from learning.rewards.terms import JudgeTerm
from learning.types.usage import reported_amount
from webapp.deployments.models import Candidate
from webapp.deployments.serving import ServedCandidate

_SECONDS_PER_HOUR = 3600
_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class Costs:
    """A request's mean number of tokens, with the price and the throughput that follow."""

    prompt_tokens: float
    completion_tokens: float
    per_thousand_requests: float | None
    max_requests_per_day: int


def measure_costs(
    candidate: Candidate,
    *,
    usages: list[dict[str, Any]],
    requests: int,
    seconds: float,
    hourly_price: float | None,
) -> Costs:
    """Work out the costs from a batch of requests that took `seconds` together.

    A provider is priced by its tokens. Your own server is priced by the time taken, as if it were
    always this busy.
    """
    prompt_tokens = _total(usages, "prompt_tokens") / requests
    completion_tokens = _total(usages, "completion_tokens") / requests

    cost = None
    if hourly_price and not candidate.endpoint.external:
        cost = 1000 * hourly_price * seconds / requests / _SECONDS_PER_HOUR
    elif usages:
        usage_of_a_thousand = {
            "prompt_tokens": round(1000 * prompt_tokens),
            "completion_tokens": round(1000 * completion_tokens),
        }
        cost = ServedCandidate.of(candidate).cost(usage_of_a_thousand)

    return Costs(
        prompt_tokens=prompt_tokens,
        completion_tokens=completion_tokens,
        per_thousand_requests=cost,
        max_requests_per_day=round(_SECONDS_PER_DAY * requests / seconds),
    )


def _total(usages: list[dict[str, Any]], name: str) -> float:
    """Add up one count, and skip whatever a server reported that cannot be one."""
    return sum(reported_amount(usage, name) or 0 for usage in usages)


def break_even(hourly_price: float, cost_per_thousand: float) -> int:
    """Return the requests a day at which a provider costs as much as a server that is always on."""
    return round(1000 * 24 * hourly_price / cost_per_thousand)


def max_judge_calls(candidate: Candidate) -> int:
    """Return the most judge calls that the candidate takes to choose one of its samples."""
    rubric_version = (candidate.selection or {}).get("rubric_version")
    method = candidate.method
    if not (rubric_version and method):
        return 0
    rubric = candidate.project.rubric_versions.get(number=rubric_version).rubric
    judges = [term for term in rubric.terms if isinstance(term, JudgeTerm) and term.role != "audit"]
    return method.samples * len(judges)
