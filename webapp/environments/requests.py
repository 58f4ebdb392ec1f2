"""What an admin says about the environment, by form or by API."""

from typing import Self

from pydantic import Field, model_validator

from learning.environments.settings import Mode, Protocol
from learning.rewards.terms import NonEmptyText
from webapp.core.requests import Plain, StrictRequest


class ToolRequest(StrictRequest):
    name: NonEmptyText = Field(max_length=200)
    mode: Mode = "replay"
    read_only: bool = Field(False, description="Only then are other conversations' results used.")
    safe: bool = Field(False, description="Whether training may call it live, with any arguments.")
    url: str = Field("", max_length=500, pattern=r"^(https?://[!-.0-?A-~]+(/[!-~]*)?)?$")
    protocol: Protocol = "http"
    api_key: Plain = Field("", max_length=2000, repr=False, description="Empty keeps the old one.")

    @model_validator(mode="after")
    def _has_an_address(self) -> Self:
        if (self.mode == "live" or self.safe) and not self.url:
            raise ValueError("a tool that is live, or marked safe, needs its address")
        return self
