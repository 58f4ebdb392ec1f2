"""What every app's requests share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Plain = Annotated[str, Field(pattern=r"^[^\x00]*$")]
"""PostgreSQL cannot store a NUL."""


class StrictRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
