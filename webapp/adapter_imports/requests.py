"""What is said about an adapter beside its files."""

from pydantic import Field

from webapp.core.requests import Plain, StrictRequest
from webapp.deployments.requests import CandidateName


class AdapterImportRequest(StrictRequest):
    name: CandidateName = Field(description="The new candidate's name.")
    base: Plain = Field("", description="A candidate with its base model. Empty: the champion.")
    source: Plain = Field("", max_length=500, description="Where it came from, for the record.")
    same_base: bool = Field(False, description="Its config names that base model in another way.")
    thinking: bool | None = Field(None, description="The mode in which it was trained, if any.")
