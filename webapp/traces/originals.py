"""Stores records as they were sent, so that what a trace's records share is stored once.

Each call repeats the system prompt, the tools and the history. So a trace's records of one format
make a chain, in the order of their primary keys. The first is stored whole, and each later one as a
delta from the one before it. A chain never leaves its trace, so deleting a trace leaves nothing of
it, and takes nothing from another.
"""

import threading
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import zstandard
from cachetools import LRUCache
from django.utils import timezone

from learning.formats.entries import RawRecord
from webapp.projects.models import Project
from webapp.traces import database
from webapp.traces.deltas import compress_delta, decompress_delta
from webapp.traces.drafts import TraceDraft
from webapp.traces.models import Original

# Reading one record reads all before it in its chain, so a new chain begins after this many.
_MAX_CHAIN_LENGTH = 128
# A smaller record stays out of chains, where it would part two large ones that are alike.
_MIN_CHAINED_BYTES = 1024
_CACHE_BYTES = 32 << 20

_ChainKey = tuple[int | None, str]
"""A trace's primary key, and a format."""


@dataclass(frozen=True)
class NewOriginal:
    """A record that is about to be stored."""

    raw: RawRecord
    key: str
    draft: TraceDraft | None
    """Its trace, which has been saved. It is None for a fragment that waits for its call."""
    is_fragment: bool = False

    @property
    def trace_pk(self) -> int | None:
        return self.draft.pk if self.draft else None

    @property
    def is_chained(self) -> bool:
        return self.draft is not None and len(self.raw.data) >= _MIN_CHAINED_BYTES


@dataclass(frozen=True)
class _Link:
    """One record of a chain."""

    data: bytes
    """The record's own bytes."""
    frame: bytes
    """The compressed bytes that its row holds."""
    depth: int


# The links that this process stored last, which spare it from reading their chains again.
_recent_links = LRUCache[_ChainKey, _Link](_CACHE_BYTES, getsizeof=lambda link: len(link.data))
_recent_links_lock = threading.Lock()


def _link_after(earlier: _Link | None, data: bytes) -> _Link:
    """Compress a record as the next of a chain, or as the first of a new one."""
    if earlier is None or earlier.depth + 1 >= _MAX_CHAIN_LENGTH:
        return _Link(data, zstandard.compress(data, level=1), depth=0)
    return _Link(data, compress_delta(data, earlier=earlier.data), earlier.depth + 1)


def store_originals(project: Project, originals: list[NewOriginal]) -> None:
    """Store records at the ends of their traces' chains. Those traces must be claimed."""
    chains = {(new.trace_pk, new.raw.format) for new in originals if new.is_chained}
    last_links = _last_links(chains)

    rows = []
    now = timezone.now()
    for new in originals:
        if new.is_chained:
            chain = (new.trace_pk, new.raw.format)
            link = _link_after(last_links.get(chain), new.raw.data)
            last_links[chain] = link
            if link.depth and len(link.data) <= _CACHE_BYTES:
                with _recent_links_lock:
                    _recent_links[chain] = link
        else:
            link = _link_after(None, new.raw.data)
        row = {
            "project_id": project.pk,
            "trace_id": new.trace_pk,
            "key": new.key,
            "fragment": new.is_fragment,
            "format": new.raw.format,
            "data": link.frame,
            "depth": link.depth if new.is_chained else None,
            "created_at": now,
        }
        rows.append(row)
    database.insert(Original, rows)


def _last_links(chains: Collection[_ChainKey]) -> dict[_ChainKey, _Link]:
    """Return the last link of each of these chains that has any."""
    if not chains:
        return {}

    table = Original._meta.db_table
    trace_pks = database.sql_list(trace_pk for trace_pk, _ in chains if trace_pk is not None)
    rows = database.select(
        f"SELECT id, trace_id, format, depth, data FROM {table} WHERE id IN ("
        f"SELECT max(id) FROM {table} WHERE trace_id IN ({trace_pks}) AND depth IS NOT NULL "
        "GROUP BY trace_id, format)"
    )

    links = {}
    for pk, trace_pk, record_format, depth, frame in rows:
        chain = (trace_pk, record_format)
        if chain not in chains:
            continue
        with _recent_links_lock:
            link = _recent_links.get(chain)
        # Another process may have added to the chain, or a transaction may have been undone.
        if link is None or link.depth != depth or link.frame != frame:
            row = Original(pk=pk, trace_id=trace_pk, format=record_format, depth=depth, data=frame)
            link = _Link(row.raw.data, frame, depth)
        links[chain] = link
    return links


def read_originals(rows: Iterable[Original]) -> Iterator[tuple[Original, RawRecord]]:
    """Yield each row with its record, given whole chains in the order of their primary keys."""
    last_records: dict[_ChainKey, bytes] = {}
    for row in rows:
        chain = (row.trace_id, row.format)
        if row.depth:
            data = decompress_delta(bytes(row.data), earlier=last_records[chain])
            raw = RawRecord(row.format, data)  # type: ignore[arg-type]
        else:
            raw = row.raw
        if row.depth is not None:
            last_records[chain] = raw.data
        yield row, raw


def move_originals(new_trace_pks: dict[Original, int]) -> None:
    """Give records to other traces, and mend the chains that they leave and enter."""
    moving = {row: pk for row, pk in new_trace_pks.items() if row.trace_id != pk}
    if not moving:
        return
    trace_pks = {row.trace_id for row in moving if row.trace_id} | set(moving.values())
    chained = Original.objects.filter(trace__in=trace_pks, depth__isnull=False).order_by("pk")

    last_before: dict[_ChainKey, _Link] = {}
    last_after: dict[_ChainKey, _Link] = {}
    for row, raw in read_originals(list(chained)):
        old_chain = (row.trace_id, row.format)
        new_chain = (moving.get(row, row.trace_id), row.format)
        link = _Link(raw.data, bytes(row.data), row.depth or 0)
        # A row stays as it is for as long as all before it in its chain do.
        if last_after.get(new_chain) is last_before.get(old_chain):
            last_after[new_chain] = link
        else:
            new_link = _link_after(last_after.get(new_chain), raw.data)
            Original.objects.filter(pk=row.pk).update(data=new_link.frame, depth=new_link.depth)
            last_after[new_chain] = new_link
        last_before[old_chain] = link

    database.execute_many(
        f"UPDATE {Original._meta.db_table} SET trace_id = %s WHERE id = %s",
        [(trace_pk, row.pk) for row, trace_pk in moving.items()],
    )
