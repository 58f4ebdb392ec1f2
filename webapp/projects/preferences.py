"""What an admin has chosen for a project."""

from pydantic import BaseModel, ConfigDict, Field

from learning.formats.native import Source


class Preferences(BaseModel):
    """The release rule is stored with these. It passes through, and `releases` reads it."""

    model_config = ConfigDict(extra="allow", frozen=True)

    training_sources: list[Source] = ["reviewer"]
    release_webhook: str = Field(
        "", max_length=500, pattern=r"^(https?://[!-.0-?A-~]+(/[!-~]*)?)?$"
    )
