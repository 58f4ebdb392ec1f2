"""The API routes for exports and feedback, and the OpenAPI entry of the webhook.

The webhook itself is in `intake`, and the routes that read traces are in `webapp.datasets.api`.
"""

from typing import Any

from django.http import HttpResponseBase
from ninja import Router
from pydantic import BaseModel

from learning.formats.native import FeedbackRecord, TraceRecord
from learning.formats.validation import read_as
from learning.types.json_values import parse_request
from webapp.projects.access import KeyAuth, KeyRequest
from webapp.projects.models import Scope
from webapp.traces.downloads import download
from webapp.traces.filters import TraceFilter, read_filter
from webapp.traces.label_limits import check_label_size
from webapp.traces.labels import add_feedback, check_source
from webapp.traces.responses import FeedbackResponse, WebhookError, WebhookReceipt

router = Router(tags=["traces"], exclude_unset=True, by_alias=True)


def documented_body(model: type[BaseModel]) -> dict[str, Any]:
    """Return the `openapi_extra` that describes the body of a route that reads the body itself."""
    content = _json_content(_standalone_schema(model))
    return {"requestBody": {"required": True, "content": content}}


def _json_content(schema: dict[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": schema}}


def _standalone_schema(model: type[BaseModel]) -> dict[str, Any]:
    """Return a model's JSON Schema, with each definition in the place of its references.

    Inside the OpenAPI document, a reference to `#/$defs/` would point at nothing.
    """
    schema = model.model_json_schema()
    definitions = schema.pop("$defs", {})

    def inline(part: Any) -> Any:
        if isinstance(part, list):
            return [inline(item) for item in part]
        if not isinstance(part, dict):
            return part
        keywords = dict(part)
        if "$ref" in keywords:
            name = keywords.pop("$ref").removeprefix("#/$defs/")
            keywords = definitions[name] | keywords
        return {keyword: inline(value) for keyword, value in keywords.items()}

    inlined: dict[str, Any] = inline(schema)
    return inlined


_RECEIPT_SCHEMA = _standalone_schema(WebhookReceipt)
_ERROR_SCHEMA = _standalone_schema(WebhookError)

WEBHOOK_DESCRIPTION = documented_body(TraceRecord) | {
    "summary": "Post Traces",
    "description": "Takes one record, an array or JSON Lines, in this form or another known one.",
    "tags": ["traces"],
    "security": [{"KeyAuth": []}],
    "responses": {
        "200": {
            "description": "What became of each record.",
            "content": _json_content(_RECEIPT_SCHEMA),
        },
        "400": {
            "description": "No record was stored or known.",
            "content": _json_content({"anyOf": [_RECEIPT_SCHEMA, _ERROR_SCHEMA]}),
        },
        "default": {
            "description": "The whole request was refused.",
            "content": _json_content(_ERROR_SCHEMA),
        },
    },
}

FILTER_DESCRIPTION = {
    "parameters": [
        {"in": "query", "name": name, "schema": schema}
        for name, schema in TraceFilter.model_json_schema()["properties"].items()
    ]
}

_EXPORT_DESCRIPTION = FILTER_DESCRIPTION | {
    "responses": {
        200: {
            "description": "The matching traces, oldest first, as a file.",
            "content": {
                "application/x-ndjson": {"schema": {"type": "string"}},
                "text/csv": {"schema": {"type": "string"}},
            },
        }
    }
}


@router.get("/export", openapi_extra=_EXPORT_DESCRIPTION)
def export_traces(request: KeyRequest, format: str = "tracewheel") -> HttpResponseBase:
    """Download the matching traces. The format is tracewheel, openai, preferences, csv or raw."""
    return download(
        request,
        project=request.auth.project,
        trace_filter=read_filter(dict(request.GET.lists())),
        format_name=format,
        actor=request.auth.actor,
    )


@router.post(
    "/feedback",
    auth=KeyAuth(Scope.INGEST, Scope.INFERENCE, Scope.ADMIN),
    response=FeedbackResponse,
    openapi_extra=documented_body(FeedbackRecord),
)
def post_feedback(request: KeyRequest) -> FeedbackResponse:
    """Label a trace. Feedback may arrive before its trace, and a repeat changes nothing."""
    fields = parse_request(request.body)
    # This comes first, since validating a text takes several times its size in memory.
    if isinstance(fields, dict):
        check_label_size(fields)
    record = read_as(FeedbackRecord, fields)
    is_admin = Scope.ADMIN in request.auth.scopes
    check_source(record.source, trusted=is_admin)
    if not is_admin:
        record.at_random = False

    label, created = add_feedback(project=request.auth.project, record=record)
    return FeedbackResponse(
        id=label.external_id,
        duplicate=not created,
        trace_known=label.trace_id is not None,
    )
