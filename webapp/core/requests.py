"""What every app's requests share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Plain = Annotated[str, Field(pattern=r"^[^\x00]*$")]
"""Text with no NUL character, which PostgreSQL cannot store."""


class StrictRequest(BaseModel):
    """The body of a request, which refuses unknown fields and numbers that are not finite."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
