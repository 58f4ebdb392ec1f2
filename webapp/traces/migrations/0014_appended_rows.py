"""Lets a call add rows to a conversation, and leave its messages and search terms as they are.

Stored traces need no change. The column of messages gets a new name, so that a process of an
earlier release fails on it, and does not take the first messages for all of them.
"""

from typing import Any

import django.db.models.deletion
from django.db import migrations, models

import webapp.traces.models.message_column

_ALLOW_PARTS = [
    "ALTER TABLE traces_search ADD COLUMN part integer NOT NULL DEFAULT 0",
    "ALTER TABLE traces_search DROP CONSTRAINT traces_search_pkey, ADD PRIMARY KEY (rowid, part)",
]
_MERGE_PARTS = [
    "UPDATE traces_search AS target SET terms = merged.terms FROM ("
    "SELECT rowid, string_agg(terms, ' ') AS terms FROM traces_search "
    "GROUP BY rowid HAVING count(*) > 1"
    ") AS merged WHERE target.rowid = merged.rowid AND target.part = 0",
    "DELETE FROM traces_search WHERE part > 0",
    "ALTER TABLE traces_search DROP COLUMN part, ADD PRIMARY KEY (rowid)",
]


def _run_on_postgresql(editor: Any, statements: list[str]) -> None:
    if editor.connection.vendor == "postgresql":
        for statement in statements:
            editor.execute(statement)


def allow_parts(apps: Any, editor: Any) -> None:
    _run_on_postgresql(editor, _ALLOW_PARTS)


def merge_parts(apps: Any, editor: Any) -> None:
    _run_on_postgresql(editor, _MERGE_PARTS)


def store_messages_whole(apps: Any, editor: Any) -> None:
    traces = apps.get_model("traces", "Trace").objects
    appended = apps.get_model("traces", "AppendedMessage").objects
    for pk in list(appended.values_list("trace_id", flat=True).distinct()):
        messages = traces.values_list("messages", flat=True).get(pk=pk)
        traces.filter(pk=pk).update(messages=messages)
    if editor.connection.vendor == "postgresql":
        # A table with deferred checks cannot be altered.
        editor.execute("SET CONSTRAINTS ALL IMMEDIATE")


class Migration(migrations.Migration):
    dependencies = [
        ("traces", "0013_claims"),
    ]

    operations = [
        migrations.CreateModel(
            name="AppendedMessage",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "trace_id",
                        "position",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("position", models.PositiveIntegerField()),
                ("message", models.JSONField()),
                (
                    "trace",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="traces.trace",
                    ),
                ),
            ],
        ),
        migrations.AlterField(
            model_name="trace",
            name="messages",
            field=webapp.traces.models.message_column.MessagesField(db_column="first_messages"),
        ),
        migrations.RunPython(migrations.RunPython.noop, store_messages_whole),
        migrations.RunPython(allow_parts, merge_parts),
    ]
