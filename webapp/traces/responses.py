"""What the webhook and the feedback route answer."""

from pydantic import Field

from learning.types.records import Record


class WebhookRejection(Record):
    """A record that was refused."""

    index: int = Field(description="The record's position in the request, from 0.")
    error: str


class WebhookReceipt(Record):
    """What became of the records of one request."""

    accepted: int = Field(description="How many records were stored.")
    duplicates: int = Field(description="How many records were already known.")
    rejected: list[WebhookRejection]
    ids: list[str] = Field(description="The ids of the accepted and the duplicate records.")
    ignored: int = Field(
        default=0,
        description="How many records were not about an LLM. Absent if there were none.",
    )
    waiting: int = Field(
        default=0,
        description="How many calls came without their messages. Absent if there were none.",
    )


class WebhookError(Record):
    """Why a whole request was refused."""

    error: str


class FeedbackResponse(Record):
    """The label that a piece of feedback became."""

    id: str
    duplicate: bool = Field(description="Whether the same feedback had already been stored.")
    trace_known: bool = Field(description="Whether the trace that it names has arrived.")
