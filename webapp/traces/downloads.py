"""Exports as HTTP responses that are made while they are sent."""

from collections.abc import AsyncIterator, Iterator

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest, StreamingHttpResponse

from learning.errors import UserError
from webapp.projects.actions import audit
from webapp.projects.models import Project
from webapp.traces.export import FORMATS, export
from webapp.traces.filters import TraceFilter
from webapp.traces.search import require_saved_list

_CHUNK = 1 << 18


def download(
    request: HttpRequest, project: Project, wanted: TraceFilter, format_name: str, actor: str
) -> StreamingHttpResponse:
    if not (form := FORMATS.get(format_name)):
        raise UserError(f"The format must be one of {', '.join(FORMATS)}.")
    require_saved_list(project, wanted)
    audit(project, actor, "traces.export", format=format_name, filter=wanted.given())
    lines = export(project, wanted, form)
    name = f"{project}-{format_name}.{form.extension}"
    return StreamingHttpResponse(
        # Under ASGI, Django reads a plain iterator to its end before it sends anything.
        _in_chunks(lines) if isinstance(request, ASGIRequest) else lines,
        content_type=form.media_type,
        headers={"Content-Disposition": f'attachment; filename="{name}"'},
    )


async def _in_chunks(lines: Iterator[str]) -> AsyncIterator[str]:
    def next_chunk() -> str:
        chunk = []
        size = 0
        for line in lines:
            chunk.append(line)
            if (size := size + len(line)) > _CHUNK:
                break
        return "".join(chunk)

    while chunk := await sync_to_async(next_chunk)():
        yield chunk
