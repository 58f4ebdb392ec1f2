"""Finding traces. What differs by database belongs here."""

from django.db.models import QuerySet

from learning.conversation import Message, text_of
from learning.errors import UserError
from learning.formats.json_records import storable_text
from webapp.projects.models import Project
from webapp.traces.models import Call, Trace


def search_text(messages: list[Message]) -> str:
    spoken = [message for message in messages if message["role"] not in ("system", "developer")]
    calls = [str(call.get("function", "")) for m in spoken for call in m.get("tool_calls") or []]
    return "\n".join([*map(text_of, spoken), *calls]).casefold()


def matching(project: Project, query: str) -> "QuerySet[Trace]":
    traces = project.traces.all()
    for word in storable_text(query).casefold().split()[:20]:
        traces = traces.filter(search_text__contains=word)
    return traces


def page_of(traces: "QuerySet[Trace]", cursor: str, limit: int) -> tuple[list[Trace], str | None]:
    """Newest first, with the next page's cursor."""
    if cursor:
        if not (cursor.isdecimal() and len(cursor) < 19):
            raise UserError("The cursor is not one that an earlier page gave.")
        traces = traces.filter(pk__lt=int(cursor))
    found = list(traces.order_by("-pk").prefetch_related("labels")[: limit + 1])
    return found[:limit], str(found[limit - 1].pk) if len(found) > limit else None


def find(project: Project, external_id: str) -> tuple[Trace | None, int | None]:
    """The trace that an id names and, for a gateway reply's id, the turn."""
    external_id = storable_text(external_id)
    calls = Call.objects.select_related("trace")
    if call := calls.filter(reply_id=external_id, trace__project=project).first():
        return call.trace, call.turn
    return project.traces.filter(external_id=external_id).first(), None
