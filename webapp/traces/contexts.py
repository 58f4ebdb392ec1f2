"""A call that names no user or session takes its parent span's, or else its root span's."""

from learning.formats.entries import Context
from learning.joining.exchange import Exchange
from webapp.projects.models import Project
from webapp.traces import database
from webapp.traces.models import SpanContext

_FIELDS = ("thread", "span", "user_id", "session_id")


def store_contexts(project: Project, contexts: list[Context]) -> set[str]:
    """The threads about which something new is known."""
    known = _load(project, {context.thread for context in contexts})
    new = {
        (context.thread, context.span): context
        for context in reversed(contexts)
        if (context.thread, context.span) not in known
    }
    rows = [{name: getattr(context, name) for name in _FIELDS} for context in new.values()]
    database.insert(SpanContext, [row | {"project_id": project.pk} for row in rows])
    return {thread for thread, _ in new}


def inherit_people(project: Project, exchanges: list[Exchange]) -> set[Exchange]:
    """Changes the exchanges, and returns those that it changed."""
    lacking = [
        exchange for exchange in exchanges if exchange.call.span and not all(exchange.people)
    ]
    known = _load(project, {it.call.thread for it in lacking})
    changed = set()
    for exchange in lacking:
        for span in (exchange.call.parent_span, ""):
            if above := known.get((exchange.call.thread, span)):
                user, session = (own or it for own, it in zip(exchange.people, above, strict=True))
                if (user, session) != exchange.people:
                    people = {"user_id": user, "session_id": session}
                    exchange.record = exchange.record.model_copy(update=people)
                    changed.add(exchange)
    return changed


def _load(project: Project, threads: set[str]) -> dict[tuple[str, str], tuple[str, str]]:
    if not threads:
        return {}
    rows = project.contexts.filter(thread__in=threads).values_list(*_FIELDS)
    return {(thread, span): (user, session) for thread, span, user, session in rows}
