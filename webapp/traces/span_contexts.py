"""Gives a call that names no user or session those of its parent span, or else of its root span."""

from django.db.models import Q

from learning.formats.entries import ContextEntry
from learning.joining.exchange import Exchange
from webapp.projects.models import Project
from webapp.traces import database
from webapp.traces.lookups import traces_in_threads
from webapp.traces.models import SpanContext

_ROOT_SPAN = ""
# A span's context applies to all the traces of its thread, so very many of them may be loaded.
_MAX_TRACES_UNDER_SPAN = 10_000


def store_contexts(project: Project, contexts: list[ContextEntry]) -> list[ContextEntry]:
    """Store the contexts that are new, and return them."""
    stored = _load_contexts(project, {context.thread for context in contexts})

    new_contexts = {}
    # Going backwards lets the first context of a span win.
    for context in reversed(contexts):
        key = (context.thread, context.span)
        if key not in stored:
            new_contexts[key] = context

    rows = [
        {
            "thread": context.thread,
            "span": context.span,
            "user_id": context.user_id,
            "session_id": context.session_id,
            "project_id": project.pk,
        }
        for context in new_contexts.values()
    ]
    database.insert(SpanContext, rows)
    return list(new_contexts.values())


def traces_to_fill_in(project: Project, contexts: list[ContextEntry]) -> set[int]:
    """Return the traces in these contexts' threads that have a call to which they may add."""
    threads = {context.thread for context in contexts}
    pks = traces_in_threads(project, threads, _MAX_TRACES_UNDER_SPAN)
    if not pks:
        return pks

    lacking = Q()
    if any(context.user_id for context in contexts):
        lacking |= Q(user_id="") | Q(calls__own_user_id="")
    if any(context.session_id for context in contexts):
        lacking |= Q(session_id="") | Q(calls__own_session_id="")
    return set(project.traces.filter(lacking, pk__in=pks).values_list("pk", flat=True))


def inherit_user_and_session(project: Project, exchanges: list[Exchange]) -> set[Exchange]:
    """Fill in missing users and sessions, in place, and return the exchanges that changed."""
    incomplete = [
        exchange
        for exchange in exchanges
        if exchange.call.span and not (exchange.record.user_id and exchange.record.session_id)
    ]
    contexts = _load_contexts(project, {exchange.call.thread for exchange in incomplete})

    changed = set()
    for exchange in incomplete:
        for span in (exchange.call.parent_span, _ROOT_SPAN):
            context = contexts.get((exchange.call.thread, span))
            if context is None:
                continue
            span_user_id, span_session_id = context
            record = exchange.record
            user_id = record.user_id or span_user_id
            session_id = record.session_id or span_session_id
            if user_id != record.user_id or session_id != record.session_id:
                inherited = {"user_id": user_id, "session_id": session_id}
                exchange.record = record.model_copy(update=inherited)
                changed.add(exchange)
    return changed


def _load_contexts(project: Project, threads: set[str]) -> dict[tuple[str, str], tuple[str, str]]:
    """Return the user and session of each stored span of these threads, by thread and span."""
    if not threads:
        return {}
    contexts = project.contexts.filter(thread__in=threads)
    rows = contexts.values_list("thread", "span", "user_id", "session_id")
    return {(thread, span): (user_id, session_id) for thread, span, user_id, session_id in rows}
