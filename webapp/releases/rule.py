"""The rule that a challenger must meet, which is stored among a project's preferences."""

from datetime import timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from learning.formats.native import Source
from webapp.projects.models import Project
from webapp.projects.preferences import Preferences

_Percent = Annotated[float, Field(gt=0, le=100)]


class ReleaseRule(BaseModel):
    """What a challenger must show.

    A default is what a stored rule without that field means. New projects start with other values.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    # Before the live test
    offline_gain: bool = Field(True, description="Otherwise, not being worse offline is enough.")
    shadow_requests: int = Field(0, ge=0, le=100_000, description="0 skips the shadow stage.")

    # The live test
    live_metric: Literal["feedback", "outcome", "reviewers", "audit"] = "feedback"
    live_source: Source = Field("user", description="Whose feedback decides the live test.")
    outcome: str = Field(
        "",
        max_length=60,
        pattern=r"^[^\x00]*$",
        description="The outcome's name.",
    )
    absent_outcome: float | None = Field(None, ge=0, le=1, description="Null leaves the unit out.")
    window_minutes: float = Field(0, ge=0, le=129_600, description="0 takes a unit's first rating.")
    live_margin: float = Field(
        0.0, ge=0, le=0.5, description="The largest loss allowed, offline too. 0 requires a gain."
    )
    live_max_units: int = Field(20_000, ge=10, le=1_000_000)
    ramp_percent: list[_Percent] = Field([100], min_length=1, max_length=10)
    ramp_minutes: float = Field(30, ge=0, le=10_080)

    # Its guardrails
    max_error_rise: float = Field(0.01, ge=0, le=0.9)
    max_latency_ratio: float | None = Field(3, ge=1, le=1000)
    max_length_ratio: float | None = Field(3, ge=1, le=1000)
    max_tool_rate_change: float | None = Field(0.1, ge=0, le=0.9)
    challenger_seconds: float = Field(120, gt=0, le=600, description="Then the champion answers.")

    # Promotion and the holdback
    auto_promote: bool = False
    holdback_percent: float = Field(0, ge=0, le=50)
    holdback_hours: float = Field(72, gt=0, le=8760)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.ramp_percent != sorted(set(self.ramp_percent)):
            raise ValueError("the ramp must rise")
        if self.live_metric == "outcome" and not (self.outcome and self.window_minutes):
            raise ValueError("an outcome needs its name, and a window in which it can arrive")
        return self

    @property
    def window(self) -> timedelta:
        """The time, from a unit's first call, over which its ratings are averaged."""
        return timedelta(minutes=self.window_minutes)

    @property
    def metric(self) -> str:
        """The live test's metric, in words."""
        return {
            "feedback": f"{self.live_source} feedback",
            "outcome": f"the outcome “{self.outcome}”",
            "reviewers": "reviewers' labels on a random sample",
            "audit": "the audit terms",
        }[self.live_metric]

    def sentence(self) -> str:
        """Put the rule into words, as in "better offline, and live better by user feedback"."""
        live = f"no worse than {100 * self.live_margin:g} points" if self.live_margin else "better"
        offline = "better" if self.offline_gain else "no clear loss"
        return f"{offline} offline, and live {live} by {self.metric}"


class PreferencesWithRule(Preferences):
    """All of a project's preferences, as the settings page and the API give and take them."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    release_rule: ReleaseRule = ReleaseRule()


class PreferencesPatch(Preferences):
    """Changes to a project's preferences. A field that is left out keeps its value."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    # These are checked only with the rule's other fields, since some depend on each other.
    release_rule: dict[str, Any] = Field({}, description="The fields of the rule to change.")

    def applied_to(self, preferences: PreferencesWithRule) -> PreferencesWithRule:
        """Return the changed preferences, or raise pydantic's error if they are not valid."""
        fields = preferences.model_dump() | self.model_dump(exclude_unset=True)
        fields["release_rule"] = preferences.release_rule.model_dump() | self.release_rule
        return PreferencesWithRule.model_validate(fields)


def preferences_of(project: Project) -> PreferencesWithRule:
    """Return a project's preferences, with its release rule."""
    return PreferencesWithRule.model_validate(project.stored_preferences)


NEW_PROJECT_PREFERENCES = PreferencesWithRule(
    release_rule=ReleaseRule(
        offline_gain=False,
        window_minutes=60,
        ramp_percent=[10, 50, 100],
        holdback_percent=5,
    ),
)
