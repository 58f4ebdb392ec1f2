from pydantic import BaseModel, ConfigDict, Field

from learning.formats.native import Source


class ReleaseRule(BaseModel):
    """What a challenger must show live, after it has proved better offline."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    live_source: Source = Field("user", description="Whose feedback decides the live test.")
    live_margin: float = Field(0.0, ge=0, le=0.5, description="0 asks for better, else no worse.")
    live_max_units: int = Field(20_000, ge=10, le=1_000_000)
    auto_promote: bool = False

    def sentence(self) -> str:
        live = f"no worse than {100 * self.live_margin:g} points" if self.live_margin else "better"
        return f"better offline, and live {live} by {self.live_source} feedback"


class Preferences(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    training_sources: list[Source] = ["reviewer"]
    release_rule: ReleaseRule = ReleaseRule()
