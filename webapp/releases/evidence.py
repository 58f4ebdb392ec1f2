"""What a live test has seen so far, and what follows from it. Nothing here reads the database."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Self

from learning.stats.tally import ARMS, Tally, is_uneven
from webapp.releases.rule import ReleaseRule
from webapp.releases.status import Status, in_points

# A test has many guardrails, so each must be surer than the metric.
_GUARD_ALPHA = 0.01
_SPLIT_ALPHA = 0.001
_MISSING_ALPHA = 0.005
_MOST_TOOLS = 50
_GRADED_TO_PASS = 100


@dataclass(frozen=True)
class Observed:
    """One call, as the guardrails see it."""

    failed: bool
    latency_ms: int | None = None
    length: int | None = None
    tools: list[str] | None = None
    cost: float | None = None
    abandoned: bool = False


def _zeros() -> dict[str, int]:
    return dict.fromkeys(ARMS, 0)


@dataclass
class Evidence:
    rule: ReleaseRule
    metric: Tally = field(default_factory=Tally)
    guards: dict[str, Tally] = field(default_factory=dict)
    """By "look|kind|name"."""
    enrolled: dict[str, int] = field(default_factory=_zeros)
    rated: dict[str, int] = field(default_factory=_zeros)
    calls: int = 0
    vetoes_owed: int = 0
    vetoes_graded: int = 0

    @classmethod
    def of(cls, rule: ReleaseRule, stored: dict[str, Any]) -> Self:
        if not stored:
            return cls(rule)
        guards = {name: Tally.of(it) for name, it in stored["guards"].items()}
        tallies: dict[str, Any] = {"metric": Tally.of(stored["metric"]), "guards": guards}
        return cls(rule, **stored | tallies)

    def stored(self) -> dict[str, Any]:
        plain = {name: it for name, it in vars(self).items() if name != "rule"}
        guards = {name: it.stored() for name, it in self.guards.items()}
        return plain | {"metric": self.metric.stored(), "guards": guards}

    @property
    def units(self) -> int:
        return sum(self.metric.counts.values())

    def add_value(self, arm: str, mean: float, rated: bool = True) -> None:
        """One unit's, however many calls it made."""
        self.metric.add(arm, mean)
        self.rated[arm] += rated

    def add_veto(self, arm: str, name: str, share_tripped: float) -> None:
        self._guard(f"first|veto|{name}").add(arm, share_tripped)

    def observe(self, look: str, arm: str, calls: list[Observed]) -> None:
        rule = self.rule
        answered = [call for call in calls if not call.failed]
        self._guard(f"{look}|errors|").add(arm, fmean(call.failed for call in calls))
        self._guard(f"{look}|abandoned|").add(arm, fmean(call.abandoned for call in calls))
        for kind, ratio, values in (
            ("latency", rule.max_latency_ratio, [it.latency_ms for it in answered]),
            ("length", rule.max_length_ratio, [it.length for it in answered]),
            ("cost", None, [it.cost for it in answered]),
        ):
            if known := [it for it in values if it is not None]:
                self._guard(f"{look}|{kind}|", ratio or 1).add(arm, fmean(known))
        if called := [it.tools for it in answered if it.tools is not None]:
            # The tool with no name is never called: a new one starts from a copy of its zeros.
            never = self._guard(stem := f"{look}|tool|")
            for name in {name for names in called for name in names}:
                if stem + name not in self.guards and len(self.guards) < 2 * _MOST_TOOLS:
                    self.guards[stem + name] = Tally.of(never.stored())
            for key, tally in self.guards.items():
                if key.startswith(stem):
                    tally.add(arm, fmean(key[len(stem) :] in names for names in called))

    def decide(self) -> tuple[Status, str]:
        """Valid however often it is asked."""
        rule = self.rule
        if is_uneven(*self._both(self.enrolled), _SPLIT_ALPHA):
            return Status.INCONCLUSIVE, (
                "The arms have {} and {} units, which an even split would not give, so calls are "
                "being lost and the test cannot be trusted.".format(*self._both(self.enrolled))
            )
        if tripped := self.tripped():
            return Status.REJECTED, f"A guardrail stopped the test: {tripped}."
        side = self.metric.side_of(-rule.live_margin)
        if side == "below":
            return Status.REJECTED, "The challenger is worse live {detail}."
        if is_uneven(*self._both(self.rated), _MISSING_ALPHA):
            return Status.INCONCLUSIVE, (
                "{} of the champion's units have a value and {} of the challenger's, so the arms "
                "cannot be compared by it.".format(*self._both(self.rated))
            )
        if side == "above":
            if self.vetoes_graded < min(self.vetoes_owed / 2, _GRADED_TO_PASS):
                return Status.LIVE, "The metric has passed {detail}; the vetoes are being checked."
            better = self.metric.side_of(0) == "above"
            claim = "better" if better else f"no worse than {100 * rule.live_margin:g} points"
            return Status.PASSED, f"Live, the challenger is {claim} {{detail}}."
        if self.units >= rule.live_max_units:
            return Status.INCONCLUSIVE, "The live test stayed undecided {detail}."
        return Status.LIVE, "The live test is undecided so far, {detail}."

    def decide_holdback(self) -> tuple[Status, str]:
        if tripped := self.tripped(only="errors"):
            return Status.ROLLED_BACK, f"Rolled back, since beside the holdback {tripped}."
        if self.metric.side_of(-self.rule.live_margin) == "below":
            return Status.ROLLED_BACK, "Rolled back, since it is worse than the holdback {detail}."
        return Status.PROMOTED, ""

    def in_words(self, reason: str) -> str:
        interval = in_points(*self.metric.interval())
        return reason.replace("{detail}", f"over {self.units} rated units ({interval})")

    def tripped(self, only: str = "") -> str:
        found = (
            self._trouble(key, it) for key, it in self.guards.items() if only in key.split("|")[1]
        )
        return next(filter(None, found), "")

    def report(self) -> dict[str, Any]:
        arms = {
            arm: {"units": self.metric.counts[arm], "mean": self.metric.mean(arm)} for arm in ARMS
        }
        guardrails = [
            dict(zip(("look", "kind", "name"), key.split("|", 2), strict=True))
            | {arm: tally.mean(arm) for arm in ARMS}
            | {"units": sum(tally.counts.values()), "tripped": bool(self._trouble(key, tally))}
            for key, tally in sorted(self.guards.items())
            if not key.endswith("|tool|")
        ]
        counts: dict[str, Any] = {
            "enrolled": self.enrolled,
            "rated": self.rated,
            "guardrails": guardrails,
        }
        counts |= {"calls_a_unit": self.calls / max(sum(self.enrolled.values()), 1)}
        return {"units": self.units, "interval": list(self.metric.interval()), **arms, **counts}

    def _trouble(self, key: str, tally: Tally) -> str:
        rule = self.rule
        (_, kind, name) = key.split("|", 2)
        old, new = (tally.mean(arm) or 0 for arm in ARMS)
        shares = f"in {new:.0%} of calls, against the champion's {old:.0%}"
        if kind == "errors" and tally.side_of(rule.max_error_rise) == "above":
            return f"the challenger fails {shares}"
        if kind == "abandoned" and tally.side_of(rule.max_error_rise) == "above":
            return f"the challenger's reply is given up on {shares}"
        if kind == "veto" and tally.side_of(0) == "above":
            return f"the challenger trips the veto “{name}” {shares}"
        if kind == "latency" and rule.max_latency_ratio and tally.side_of(0) == "above":
            return f"the challenger takes {new:,.0f} ms, against the champion's {old:,.0f}"
        if kind == "length" and rule.max_length_ratio and tally.side_of(0) == "above":
            return f"the challenger writes {new:,.0f} characters, against the champion's {old:,.0f}"
        if kind == "tool" and (most := rule.max_tool_rate_change) is not None:
            moved = tally.side_of(most) == "above" or tally.side_of(-most) == "below"
            return f"the challenger calls {name} {shares}" if moved else ""
        return ""

    def _guard(self, key: str, ratio: float | None = None) -> Tally:
        if key not in self.guards:
            self.guards[key] = Tally(_GUARD_ALPHA, ratio)
        return self.guards[key]

    @staticmethod
    def _both(counts: dict[str, int]) -> tuple[int, int]:
        return counts["champion"], counts["challenger"]
