"""Reading traces, and feedback. The webhook is in `intake`."""

from typing import Any

from django.http import HttpResponseBase
from ninja import Router
from pydantic import BaseModel

from learning.formats.native import FeedbackRecord, TraceRecord, read_as
from learning.types.json_values import parse_json
from webapp.projects.access import KeyAuth, KeyRequest
from webapp.projects.models import Scope
from webapp.traces.downloads import download
from webapp.traces.filters import TraceFilter, read_filter
from webapp.traces.labels import add_feedback, check_source

router = Router(tags=["traces"])


def documented_body(model: type[BaseModel]) -> dict[str, Any]:
    """These routes read their own body, so OpenAPI has to be told its shape."""
    schema = model.model_json_schema()
    for name, definition in schema.pop("$defs", {}).items():
        for field in schema["properties"].values():
            if field.get("items") == {"$ref": f"#/$defs/{name}"}:
                field["items"] = definition
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


WEBHOOK_DESCRIPTION = documented_body(TraceRecord) | {
    "summary": "Post Traces",
    "description": "Takes one record, an array or JSON Lines, in this form or another known one.",
    "tags": ["traces"],
    "security": [{"KeyAuth": []}],
    "responses": {
        "200": {"description": "{accepted, duplicates, rejected: [{index, error}], ids}"},
        "400": {"description": "No record was stored or known."},
    },
}
FILTER_DESCRIPTION = {
    "parameters": [
        {"in": "query", "name": name, "schema": schema}
        for name, schema in TraceFilter.model_json_schema()["properties"].items()
    ]
}


@router.get("/export", openapi_extra=FILTER_DESCRIPTION)
def export_traces(request: KeyRequest, format: str = "tracewheel") -> HttpResponseBase:
    """The formats are tracewheel, openai, preferences, csv and raw."""
    key = request.auth
    return download(request, key.project, read_filter(dict(request.GET.lists())), format, key.actor)


@router.post("/feedback", auth=KeyAuth(*Scope), openapi_extra=documented_body(FeedbackRecord))
def post_feedback(request: KeyRequest) -> dict[str, Any]:
    """May arrive before its trace. A repeat changes nothing."""
    record = read_as(FeedbackRecord, parse_json(request.body))
    check_source(record.source, trusted=Scope.ADMIN in request.auth.scopes)
    record.at_random &= Scope.ADMIN in request.auth.scopes
    label, new = add_feedback(project=request.auth.project, record=record)
    return {"id": label.external_id, "duplicate": not new, "trace_known": bool(label.trace_id)}
