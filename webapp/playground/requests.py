"""What an admin asks of the playground, by form or by API."""

from pydantic import Field

from webapp.core.requests import Plain, StrictRequest


class FidelityRequest(StrictRequest):
    simulate: bool = Field(False, description="Also tries the simulation, which calls the judge.")


class PlayRequest(StrictRequest):
    trace_id: Plain = Field("", max_length=200, description="Empty: the latest with tools.")
    turn: int | None = Field(None, ge=0, le=10**6, description="Unset: the first flagged bad.")
    candidate: Plain = Field("", max_length=100, description="Empty: the recorded actions.")
