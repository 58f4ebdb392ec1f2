"""Decides which traces an agent may see. Every tool asks here before it shows a trace's text.

A hidden trace is treated as one that does not exist. Showing it without its labels would not do:
a reply that was flagged good is a reference, and a filter's matches would give the flags away.
"""

from collections.abc import Collection, Iterable, Iterator
from itertools import islice

from django.db import transaction

from learning.datasets.conversations import prompt_ids_under
from learning.datasets.task_ids import prompt_ids
from learning.types import Conversation, Message, text_of
from webapp.datasets.leakage import redone_rules_by_tag, redone_rules_of
from webapp.projects.models import Project
from webapp.traces.filters import TraceFilter
from webapp.traces.models import Split, Trace
from webapp.traces.search import matching_pks
from webapp.traces.search_terms import query_terms

_VISIBLE_SPLITS = [Split.TRAIN, Split.VALIDATION]
_TRACES_PER_QUERY = 20
_WORDS_SEARCHED = 16
_LONGEST_WORD = 60


def visible_traces(project: Project, pks: Iterable[int]) -> Iterator[Trace]:
    """Yield those of the traces that may be shown, in the given order and with their labels."""
    for batch in _batches(pks):
        _fix_labelled_splits(project, batch)
        rows = project.traces.filter(split__in=_VISIBLE_SPLITS).prefetch_related("labels")
        by_pk = rows.in_bulk(batch)
        for pk in batch:
            if pk in by_pk and not _answers_a_held_out_prompt(project, by_pk[pk]):
                yield by_pk[pk]


def hidden_ids(project: Project, trace_ids: Collection[str | None]) -> set[str]:
    """Return the ids whose excerpts must not be shown, since they name no visible trace."""
    named = {trace_id for trace_id in trace_ids if trace_id}
    pks = project.traces.filter(external_id__in=named).values_list("pk", flat=True)
    return named - {trace.external_id for trace in visible_traces(project, pks)}


def _batches(pks: Iterable[int]) -> Iterator[list[int]]:
    remaining = iter(pks)
    while batch := list(islice(remaining, _TRACES_PER_QUERY)):
        yield batch


def _fix_labelled_splits(project: Project, pks: list[int]) -> None:
    """Count this as the traces' first use, or a later call could move a seen label to held-out."""
    movable = project.traces.filter(
        pk__in=pks, split__in=_VISIBLE_SPLITS, split_fixed=False, labels__isnull=False
    )
    if movable.exists():
        with transaction.atomic():
            project.lock()
            movable.update(split_fixed=True)


def _answers_a_held_out_prompt(project: Project, trace: Trace) -> bool:
    """Say whether one of the trace's labels is about a prompt that a held-out trace has too.

    A verdict on the whole counts by the last prompt, since many conversations open alike.
    """
    turns = {label.turn for label in trace.labels.all()}
    if not turns:
        return False

    rules_by_tag = redone_rules_by_tag(project)
    own_ids = _prompt_ids_by_turn(trace.messages, trace.tags, rules_by_tag)
    if None in turns:
        turns.add(max(own_ids, default=0))
    labelled = {turn: ids for turn, ids in own_ids.items() if turn in turns}
    if not labelled:
        return False
    labelled_ids = set[str]().union(*labelled.values())

    # Whatever shares a later prompt shares the first, whose words narrow the search.
    words = _search_words(trace, before=min(labelled))
    lookalikes = project.traces.values_list("messages", "tags")
    if words:
        lookalikes = lookalikes.filter(first_question=trace.first_question)
    for batch in _batches(matching_pks(project, TraceFilter(q=words, split="held-out"))):
        for messages, tags in lookalikes.filter(pk__in=batch):
            held_out_ids = _prompt_ids_by_turn(messages, tags, rules_by_tag)
            if any(ids & labelled_ids for ids in held_out_ids.values()):
                return True
    return False


def _prompt_ids_by_turn(
    messages: list[Message], tags: list[str], rules_by_tag: dict[str, list[str]]
) -> dict[int, set[str]]:
    """Return the ids of each turn's prompt: as recorded, and under the rules it is redone by."""
    ids = {turn: {prompt_id} for turn, prompt_id in prompt_ids(messages).items()}
    rules = redone_rules_of(tags, rules_by_tag)
    if rules is not None:
        for turn, prompt_id in prompt_ids_under(Conversation(messages), rules).items():
            ids.setdefault(turn, set()).add(prompt_id)
    return ids


def _search_words(trace: Trace, *, before: int) -> str:
    """Return some of the user's words before a turn: the last ones, and the longest."""
    words = []
    for message in trace.messages[:before]:
        if message["role"] == "user":
            words += [word for word in text_of(message).split() if len(word) <= _LONGEST_WORD]

    half = _WORDS_SEARCHED // 2
    longest = sorted(set(words), key=len)[-half:]
    query = " ".join(words[-half:] + longest)
    return query if query_terms(query) else ""
