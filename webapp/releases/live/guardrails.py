"""What a live test watches beside its metric: errors, latency, length, cost, tools and vetoes."""

from dataclasses import dataclass, field
from statistics import fmean

from learning.stats.tally import Tally
from webapp.releases.evidence import GuardrailMetrics
from webapp.releases.rule import ReleaseRule

FIRST_CALL = "first"
"""The stage at which guardrails see a unit's first call, as soon as it is recorded."""
FIRST_MINUTES = "later"
"""The stage at which they see all the calls of a unit's first minutes."""

# A test has many guardrails, so each must be surer than the metric.
_ALPHA = 0.01
# Beyond this many tallies, a newly called tool gets none.
_MAX_TALLIES = 100


@dataclass(frozen=True)
class CallMetrics:
    """One call, as the guardrails see it. None is a value that is not known."""

    failed: bool
    abandoned: bool = False
    latency_ms: int | None = None
    length: int | None = None
    tools: list[str] | None = None
    cost: float | None = None


@dataclass
class Guardrails:
    """A sequential comparison of the two arms for each thing that is watched."""

    rule: ReleaseRule
    tallies: dict[str, Tally] = field(default_factory=dict)
    """Keyed by "stage|kind|name"."""

    def add_calls(self, stage: str, arm: str, calls: list[CallMetrics]) -> None:
        """Add one unit, by the mean over its calls."""
        share_failed = fmean(call.failed for call in calls)
        share_abandoned = fmean(call.abandoned for call in calls)
        self._tally(stage, "errors").add(arm, share_failed)
        self._tally(stage, "abandoned").add(arm, share_abandoned)

        answered = [call for call in calls if not call.failed]
        self._add_amounts(
            stage,
            arm,
            kind="latency",
            amounts=[call.latency_ms for call in answered],
            max_ratio=self.rule.max_latency_ratio,
        )
        self._add_amounts(
            stage,
            arm,
            kind="length",
            amounts=[call.length for call in answered],
            max_ratio=self.rule.max_length_ratio,
        )
        self._add_amounts(
            stage,
            arm,
            kind="cost",
            amounts=[call.cost for call in answered],
            max_ratio=None,
        )

        tools_by_call = [call.tools for call in answered if call.tools is not None]
        if tools_by_call:
            self._add_tool_calls(stage, arm, tools_by_call)

    def _add_amounts(
        self,
        stage: str,
        arm: str,
        *,
        kind: str,
        amounts: list[float | None],
        max_ratio: float | None,
    ) -> None:
        """Add the mean of the known amounts. Without `max_ratio` it is shown, and never trips."""
        known_amounts = [amount for amount in amounts if amount is not None]
        if known_amounts:
            tally = self._tally(stage, kind, ratio=max_ratio or 1)
            tally.add(arm, fmean(known_amounts))

    def _add_tool_calls(self, stage: str, arm: str, tools_by_call: list[list[str]]) -> None:
        """Add, for every tool seen so far, the share of the unit's calls that called it."""
        # The tool with no name is never called. A new tool starts from a copy of its zeros, since
        # no earlier unit called that one either.
        never_called = self._tally(stage, "tool")
        prefix = f"{stage}|tool|"
        called_names = {name for tools in tools_by_call for name in tools}
        for name in called_names:
            key = prefix + name
            if key not in self.tallies and len(self.tallies) < _MAX_TALLIES:
                self.tallies[key] = Tally.from_state(never_called.state())

        for key, tally in self.tallies.items():
            if key.startswith(prefix):
                name = key.removeprefix(prefix)
                share_calling = fmean(name in tools for tools in tools_by_call)
                tally.add(arm, share_calling)

    def add_veto(self, arm: str, name: str, share_tripped: float) -> None:
        """Add one unit, by the share of its scored replies that trip the veto."""
        self._tally(FIRST_CALL, "veto", name).add(arm, share_tripped)

    def first_violation(self, only_kind: str | None = None) -> str:
        """Describe the first guardrail that has tripped, or return "" if none has."""
        for key, tally in self.tallies.items():
            _, kind, name = key.split("|", 2)
            if only_kind not in (None, kind):
                continue
            if violation := self._violation(kind, name, tally):
                return violation
        return ""

    def metrics(self) -> list[GuardrailMetrics]:
        """Return a row for each guardrail, and none for the tool that is never called."""
        rows = []
        for key, tally in sorted(self.tallies.items()):
            stage, kind, name = key.split("|", 2)
            if kind == "tool" and not name:
                continue
            row = GuardrailMetrics(
                stage=stage,
                kind=kind,
                name=name,
                champion=tally.mean("champion"),
                challenger=tally.mean("challenger"),
                units=tally.units,
                tripped=bool(self._violation(kind, name, tally)),
            )
            rows.append(row)
        return rows

    def _violation(self, kind: str, name: str, tally: Tally) -> str:
        """Say how the challenger breaks this guardrail, or return "" if that is not shown."""
        rule = self.rule
        champion = tally.mean("champion") or 0
        challenger = tally.mean("challenger") or 0
        shares = f"in {challenger:.0%} of calls, against the champion's {champion:.0%}"
        against = f"against the champion's {champion:,.0f}"

        if kind == "errors" and tally.side_of(rule.max_error_rise) == "above":
            return f"the challenger fails {shares}"
        if kind == "abandoned" and tally.side_of(rule.max_error_rise) == "above":
            return f"the challenger's reply is given up on {shares}"
        if kind == "veto" and tally.side_of(0) == "above":
            return f"the challenger trips the veto “{name}” {shares}"
        if kind == "latency" and rule.max_latency_ratio and tally.side_of(0) == "above":
            return f"the challenger takes {challenger:,.0f} ms, {against}"
        if kind == "length" and rule.max_length_ratio and tally.side_of(0) == "above":
            return f"the challenger writes {challenger:,.0f} characters, {against}"
        if kind == "tool" and rule.max_tool_rate_change is not None:
            limit = rule.max_tool_rate_change
            if tally.side_of(limit) == "above" or tally.side_of(-limit) == "below":
                return f"the challenger calls {name} {shares}"
        return ""

    def _tally(self, stage: str, kind: str, name: str = "", ratio: float | None = None) -> Tally:
        key = f"{stage}|{kind}|{name}"
        if key not in self.tallies:
            self.tallies[key] = Tally(_ALPHA, ratio)
        return self.tallies[key]
