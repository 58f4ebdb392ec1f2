"""Reads a trace's messages from its own row and from the rows that were appended to it.

A database writes a whole value again when part of it changes. If each call of a conversation
changed one column, storing the conversation would take the square of its length.
"""

from typing import Any

from django.db import models
from django.db.models.expressions import Col
from django.db.models.sql.compiler import SQLCompiler

_APPENDED = "FROM traces_appendedmessage WHERE trace_id = {trace_pk}"
_WHOLE_BY_VENDOR = {
    "postgresql": (
        "({first} || COALESCE((SELECT jsonb_agg(message ORDER BY position) {appended}), '[]'))"
    ),
    # SQLite keeps a subquery's order for group_concat. A null makes the whole first choice null.
    "sqlite": (
        "COALESCE(rtrim({first}, ']') || ',' || "
        "(SELECT group_concat(message) FROM (SELECT message {appended} ORDER BY position)) "
        "|| ']', {first})"
    ),
}


class _WholeMessages(Col):
    alias: str

    def select_format(self, compiler: SQLCompiler, sql: str, params: Any) -> tuple[str, Any]:
        table = compiler.quote_name_unless_alias(self.alias)
        appended = _APPENDED.format(trace_pk=f"{table}.id")
        whole = _WHOLE_BY_VENDOR[compiler.connection.vendor]
        return whole.format(first=sql, appended=appended), params


class MessagesField(models.JSONField):
    """A trace's messages. A query that selects them gets the appended ones too, as of one moment.

    A condition sees only the column. Whoever writes it must delete the appended messages.
    """

    def get_col(self, alias: str, output_field: Any = None) -> Col:
        return _WholeMessages(alias, self, output_field)
