"""Reads each stored record again, for its request settings and the order of its tools' keys.

Each batch is committed by itself, and reading a record twice changes nothing. So an interrupted
migration can be run again.
"""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import groupby
from typing import Any

import zstandard
from django.db import connection, migrations, transaction

from learning.formats import otlp
from learning.formats.column_meanings import choose_columns
from learning.formats.detect import read_json
from learning.formats.entries import RawRecord, TraceEntry
from learning.formats.native import CallRecord, TraceRecord
from learning.formats.request_settings import chat_fields, merged_settings, read_settings
from learning.formats.rows import read_row, settings_in_row
from learning.types import Conversation, RequestSettings
from learning.types.json_values import dump_json, parse_json
from webapp.traces.key_order import in_sent_order
from webapp.traces.lookups import traces_by_id
from webapp.traces.stored_settings import StoredSettings

logger = logging.getLogger(__name__)

_TRACES_A_BATCH = 200
# A compressed record can take megabytes.
_ORIGINALS_AT_ONCE = 20


class _StoredTrace:
    """One trace, and what has been recovered for it so far."""

    def __init__(self, row: Any, calls: list[dict[str, Any]]) -> None:
        self.row = row
        self._settings = StoredSettings.unpack(row.request_settings)
        self._tools = row.tools
        self._calls = calls

    def has_call(self, key: str) -> bool:
        return bool(self._calls_named(key))

    def gateway_turn(self, key: str) -> int | None:
        """Return the turn of the call that the gateway recorded under this id, if it did."""
        served = (call for call in self._calls if call["candidate"] and call["reply_id"] == key)
        return next((call["turn"] for call in served), None)

    def add_gateway_call(self, turn: int, request: dict[str, Any]) -> None:
        self._add_tools(request.get("tools") or [])
        self._add(self._settings.calls, turn, read_settings([chat_fields(request)], set()))

    def add_record(self, key: str, record: TraceRecord) -> None:
        self._add_tools(record.tools)
        for turn, settings in record.request_settings_history.items():
            self._add(self._settings.records, turn, settings)
        for sent in record.calls:
            if sent.request_settings is None:
                continue
            call = self._stored_call(key, sent)
            if call is None:
                # A row that holds a request and its response was stored as a whole conversation.
                self._add(self._settings.records, sent.turn, sent.request_settings)
            elif not call["candidate"]:
                # The gateway saw the whole request, so another report adds nothing to its calls.
                self._add(self._settings.calls, call["turn"], sent.request_settings)

    def add_row(self, row: dict[str, Any]) -> None:
        """Take the settings from a row whose conversation is in columns that someone chose."""
        if settings := read_settings([settings_in_row(row)], set()):
            self._add(self._settings.records, Conversation(self.row.messages).turns[-1], settings)

    def save(self) -> None:
        packed = self._settings.pack()
        if packed == self.row.request_settings and self._tools is self.row.tools:
            return
        settings = dump_json(packed).decode() if packed else None
        tools = dump_json(self._tools).decode()
        # Building this with the ORM takes longer than all else that is done for a trace.
        with connection.cursor() as cursor:
            cursor.execute(
                "UPDATE traces_trace SET request_settings = %s, tools = %s WHERE id = %s",
                [settings, tools, self.row.pk],
            )

    def _calls_named(self, key: str) -> list[dict[str, Any]]:
        return [call for call in self._calls if key == call["key"] or key in call["aliases"]]

    def _stored_call(self, key: str, sent: CallRecord) -> dict[str, Any] | None:
        """Find it by its ids, since a call that held only its new messages has changed its turn."""
        named = self._calls_named(key)
        same_reply = [call for call in named if sent.id and call["reply_id"] == sent.id]
        same_turn = [call for call in self._calls if call["turn"] == sent.turn]
        # Several calls can share a sender's id.
        return next((calls[0] for calls in (named, same_reply, same_turn) if len(calls) == 1), None)

    def _add_tools(self, sent: list[dict[str, Any]]) -> None:
        self._tools = in_sent_order(self._tools, sent) or self._tools

    @staticmethod
    def _add(known: dict[int, RequestSettings], turn: int, new: RequestSettings | None) -> None:
        if merged := merged_settings(known.get(turn), new):
            known[turn] = merged


def _read_original(trace: _StoredTrace, original: Any) -> list[TraceRecord]:
    """Add what the original says about its trace, and return the calls that it has of others."""
    raw = RawRecord(original.format, zstandard.decompress(bytes(original.data)))
    if raw.format != "json":
        record, _ = otlp.assemble([raw])
        trace.add_record(original.key, record)
        return []
    sent = parse_json(raw.data)
    if "request" in sent and (turn := trace.gateway_turn(original.key)) is not None:
        trace.add_gateway_call(turn, sent["request"])
        return []
    entries = read_json(sent, raw.data.decode(errors="replace"))
    records = [entry.record for entry in entries if isinstance(entry, TraceEntry)]
    if not records:
        columns = choose_columns(list(sent), [sent], {"verdict": "", "timestamp": ""})
        if columns.problem:
            trace.add_row(sent)
            return []
        records = [read_row(sent, columns, "reviewer")]
    # A record's default id is a hash of it before masking, so only the stored key is sure.
    trace.add_record(original.key, records[0])
    # A Langfuse trace is kept once, with its first call. Its other calls can be a sub-agent's.
    for record in records[1:]:
        if trace.has_call(record.id):
            trace.add_record(record.id, record)
    return [record for record in records[1:] if not trace.has_call(record.id)]


def _load(apps: Any, pks: Collection[int]) -> dict[int, _StoredTrace]:
    calls = defaultdict(list)
    columns = ("trace", "turn", "key", "aliases", "reply_id", "candidate")
    for call in apps.get_model("traces", "Call").objects.filter(trace__in=pks).values(*columns):
        calls[call["trace"]].append(call)
    traces = apps.get_model("traces", "Trace").objects.filter(pk__in=pks)
    rows = traces.only("project", "tools", "request_settings")
    return {row.pk: _StoredTrace(row, calls[row.pk]) for row in rows}


def _recover_trace(trace: _StoredTrace, originals: Iterable[Any]) -> list[TraceRecord]:
    """Save what its originals say about it, and return the calls that they have of other traces."""
    elsewhere = []
    for original in originals:
        try:
            elsewhere += _read_original(trace, original)
        except Exception as error:  # No payload, however damaged, may stop an upgrade.
            logger.warning(
                "Trace %s has a record that cannot be read again for its request settings (%s).",
                trace.row.pk,
                type(error).__name__,
            )
    trace.save()
    return [record.model_copy(update={"messages": []}) for record in elsewhere]


@transaction.atomic
def _recover_batch(apps: Any, pks: list[int]) -> None:
    traces = _load(apps, pks)
    originals = apps.get_model("traces", "Original").objects.filter(trace__in=pks)
    in_order = originals.order_by("trace_id", "pk").iterator(_ORIGINALS_AT_ONCE)
    elsewhere = []
    for pk, of_one_trace in groupby(in_order, lambda original: original.trace_id):
        # Each call has its own copy of a schema until it is saved, so a trace is not held on to.
        trace = traces.pop(pk)
        elsewhere += [(trace.row, record) for record in _recover_trace(trace, of_one_trace)]
    for row, record in elsewhere:
        for other in _load(apps, traces_by_id(row.project, [record.id])).values():
            if other.has_call(record.id):
                other.add_record(record.id, record)
                other.save()


def recover(apps: Any, schema_editor: Any) -> None:
    pks = apps.get_model("traces", "Trace").objects.order_by("pk").values_list("pk", flat=True)
    done = 0
    while batch := list(pks.filter(pk__gt=done)[:_TRACES_A_BATCH]):
        _recover_batch(apps, batch)
        done = batch[-1]


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("traces", "0007_request_settings"),
    ]

    operations = [
        migrations.RunPython(recover, migrations.RunPython.noop),
    ]
