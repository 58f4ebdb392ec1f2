"""What the API's routes for online evals return."""

from typing import Any

from learning.types.records import Record
from webapp.evals.pass_rates import PassRates


class EvalRuleResponse(Record):
    """An online eval, with its recent pass rate."""

    name: str
    filter: dict[str, Any]
    """The conditions on the traces that it scores, named as in the list of traces."""
    sample_percent: float
    paused: bool
    rubric_version: int
    last_30_days: PassRates


class EvalRuleList(Record):
    items: list[EvalRuleResponse]
