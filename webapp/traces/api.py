from dataclasses import asdict
from typing import Any

from django.http import Http404, HttpResponse, JsonResponse
from ninja import Router
from pydantic import BaseModel

from learning.errors import UserError
from learning.formats.json_records import parse_json, split_records
from learning.formats.native import FeedbackRecord, TraceRecord, read_as
from webapp.projects.access import KeyAuth, KeyRequest
from webapp.projects.models import Scope
from webapp.traces import search
from webapp.traces.export import export_trace
from webapp.traces.ingest import Receipt, check_source, ingest
from webapp.traces.labels import add_feedback

router = Router(tags=["traces"])
_MAX_PAGE = 1000


def _documented_body(model: type[BaseModel]) -> dict[str, Any]:
    """These routes read their own body, so OpenAPI has to be told its shape."""
    schema = model.model_json_schema()
    if schema.pop("$defs", None):
        schema["properties"]["labels"] = {"type": "array", "items": {"type": "object"}}
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": schema}}}}


@router.post(
    "/traces",
    auth=KeyAuth(Scope.INGEST, Scope.ADMIN),
    response={200: Receipt, 400: Receipt},
    openapi_extra=_documented_body(TraceRecord),
)
def post_traces(request: KeyRequest) -> HttpResponse:
    """Takes one trace, an array of them, or JSON Lines."""
    records = list(split_records(request.body))
    if not records:
        raise UserError("The request holds no trace.")
    trusted = Scope.ADMIN in request.auth.scopes
    receipt = ingest(project=request.auth.project, records=records, trusted=trusted)
    return JsonResponse(asdict(receipt), status=200 if receipt.ids else 400)


@router.get("/traces")
def list_traces(
    request: KeyRequest, q: str = "", limit: int = 50, cursor: str = ""
) -> dict[str, Any]:
    if limit < 1:
        raise UserError("The limit must be at least 1.")
    found = search.matching(request.auth.project, q)
    traces, next_cursor = search.page_of(found, cursor, min(limit, _MAX_PAGE))
    return {"items": [export_trace(trace) for trace in traces], "next_cursor": next_cursor}


@router.get("/traces/{path:trace_id}")
def get_trace(request: KeyRequest, trace_id: str) -> dict[str, Any]:
    trace, _ = search.find(request.auth.project, trace_id)
    if trace is None:
        raise Http404
    return export_trace(trace)


@router.post("/feedback", auth=KeyAuth(*Scope), openapi_extra=_documented_body(FeedbackRecord))
def post_feedback(request: KeyRequest) -> dict[str, Any]:
    """May arrive before its trace. A repeat changes nothing."""
    record = read_as(FeedbackRecord, parse_json(request.body))
    check_source(record.source, trusted=Scope.ADMIN in request.auth.scopes)
    label, new = add_feedback(project=request.auth.project, record=record)
    return {"id": label.external_id, "duplicate": not new, "trace_known": bool(label.trace_id)}
