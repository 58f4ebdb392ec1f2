"""Amazon Bedrock's model invocation logs."""

from typing import Any

from learning.errors import RecordError
from learning.formats import bedrock_completions
from learning.formats.errors import failed_call
from learning.formats.native import TraceRecord
from learning.formats.pairs import read_pair
from learning.formats.parts import Json, usage_of
from learning.types import digest
from learning.types.json_values import parse_if_json

NAME = "a Bedrock invocation log"


def recognises(raw: Json) -> bool:
    """Tell whether a record is one of Bedrock's logs."""
    raw = _log_in(raw)
    if raw.get("schemaType") == "ModelInvocationLog":
        return True
    return isinstance(raw.get("input"), dict) and "inputBodyJson" in raw["input"]


def read(raw: Json) -> list[TraceRecord]:
    """Read the log as one call, or as none if it is about embeddings."""
    raw = _log_in(raw)
    if "embed" in str(raw.get("modelId")):
        return []
    if raw.get("errorCode"):
        raise failed_call(raw["errorCode"])

    request = _body_of(raw, "input")
    response = _body_of(raw, "output")
    call = bedrock_completions.read(request, response) or read_pair(request, response)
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


def _log_in(raw: Json) -> Json:
    """Return the log that an event of CloudWatch holds as text, or else the record itself."""
    match raw:
        case {"message": str(text)} | {"@message": str(text)} if "ModelInvocationLog" in text:
            log = parse_if_json(text)
            return log if isinstance(log, dict) else raw
    return raw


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
