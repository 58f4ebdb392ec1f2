"""Serves an export as an HTTP response that is made while it is sent."""

from collections.abc import AsyncIterator, Iterator

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse

from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.traces.export import export, format_named
from webapp.traces.filters import TraceFilter
from webapp.traces.search import require_saved_list

_CHUNK_CHARACTERS = 1 << 18


def download(
    request: HttpRequest,
    *,
    project: Project,
    trace_filter: TraceFilter,
    format_name: str,
    actor: str,
) -> StreamingHttpResponse:
    """Return the matching traces as a file, and record the export in the audit log."""
    export_format = format_named(format_name)
    require_saved_list(project, trace_filter)
    audit(project, actor, "traces.export", format=format_name, filter=trace_filter.given())

    lines = export(project, trace_filter, export_format)
    file_name = f"{project}-{format_name}.{export_format.extension}"
    return StreamingHttpResponse(
        # Under ASGI, Django reads a plain iterator to its end before it sends anything.
        _async_chunks(lines) if isinstance(request, ASGIRequest) else lines,
        content_type=export_format.media_type,
        headers={"Content-Disposition": f'attachment; filename="{file_name}"'},
    )


async def _async_chunks(lines: Iterator[str]) -> AsyncIterator[str]:
    while chunk := await sync_to_async(_next_chunk)(lines):
        yield chunk


def _next_chunk(lines: Iterator[str]) -> str:
    chunk = []
    size = 0
    for line in lines:
        chunk.append(line)
        size += len(line)
        if size > _CHUNK_CHARACTERS:
            break
    return "".join(chunk)
