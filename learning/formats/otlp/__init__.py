"""OpenTelemetry's protocol, and the conventions in which SDKs describe LLM calls over it."""

from learning.formats.otlp.calls import assemble
from learning.formats.otlp.requests import (
    Signal,
    is_protobuf,
    raw_as_json,
    read_json_request,
    read_protobuf,
    read_protobuf_file,
)

__all__ = [
    "Signal",
    "assemble",
    "is_protobuf",
    "raw_as_json",
    "read_json_request",
    "read_protobuf",
    "read_protobuf_file",
]
