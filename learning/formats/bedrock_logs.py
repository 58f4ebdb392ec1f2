"""Amazon Bedrock's model invocation logs."""

from typing import Any

from learning.errors import RecordError
from learning.formats.errors import failed_call
from learning.formats.native import TraceRecord
from learning.formats.pairs import read_pair
from learning.formats.parts import Json, usage_of
from learning.types import digest

NAME = "a Bedrock invocation log"


def recognises(raw: Json) -> bool:
    """Tell whether a record is one of Bedrock's logs."""
    if raw.get("schemaType") == "ModelInvocationLog":
        return True
    return isinstance(raw.get("input"), dict) and "inputBodyJson" in raw["input"]


def read(raw: Json) -> list[TraceRecord]:
    """Read the log as one call, or as none if it is about embeddings."""
    if "embed" in str(raw.get("modelId")):
        return []
    if raw.get("errorCode"):
        raise failed_call(raw["errorCode"])

    call = read_pair(_body_of(raw, "input"), _body_of(raw, "output"))
    counts = {
        "input": raw["input"].get("inputTokenCount"),
        "output": raw["output"].get("outputTokenCount"),
    }
    call_fields = {
        "key": raw.get("requestId") or digest(raw),
        "model": raw.get("modelId"),
        "usage": usage_of(counts) | call.usage,
        "timestamp": raw.get("timestamp"),
    }
    return [call.to_record(call_fields, {"metadata": raw.get("requestMetadata")})]


def _body_of(log: Json, side: str) -> Any:
    """Return the body of the input or the output."""
    fields = log.get(side) or {}
    if body := fields.get(f"{side}BodyJson"):
        return body
    if f"{side}BodyS3Path" in fields:
        raise RecordError(
            f"Bedrock kept the {side} in S3, for its size. Put that file's JSON in {side}BodyJson."
        )
    raise RecordError(f"The log has no {side}: turn on Bedrock's logging of text.")
