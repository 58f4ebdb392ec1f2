"""Prepares for storing each further call of a conversation as only what it adds.

SQLite's search index moves its text to a table of its own, so that terms can be added to a trace
without indexing the others again. Stored records stay as they are, outside any chain.
"""

from typing import Any

import zstandard
from django.db import migrations, models

from webapp.traces.deltas import decompress_delta

_OPTIONS = "terms, tokenize=ascii, detail=none, columnsize=0"
_SEPARATE_TERMS = [
    "CREATE TABLE traces_terms (rowid INTEGER PRIMARY KEY, terms TEXT NOT NULL)",
    "INSERT INTO traces_terms SELECT rowid, terms FROM traces_search",
    "DROP TABLE traces_search",
    f"CREATE VIRTUAL TABLE traces_search USING fts5({_OPTIONS}, content=traces_terms)",
    "INSERT INTO traces_search (traces_search) VALUES ('rebuild')",
]
_REUNITE_TERMS = [
    "DROP TABLE traces_search",
    f"CREATE VIRTUAL TABLE traces_search USING fts5({_OPTIONS})",
    "INSERT INTO traces_search (rowid, terms) SELECT rowid, terms FROM traces_terms",
    "DROP TABLE traces_terms",
]


def _run_on_sqlite(editor: Any, statements: list[str]) -> None:
    if editor.connection.vendor == "sqlite":
        for statement in statements:
            editor.execute(statement)


def separate_terms(apps: Any, editor: Any) -> None:
    _run_on_sqlite(editor, _SEPARATE_TERMS)


def reunite_terms(apps: Any, editor: Any) -> None:
    _run_on_sqlite(editor, _REUNITE_TERMS)


def store_records_whole(apps: Any, editor: Any) -> None:
    """Undo the chains, which the code of an earlier migration cannot read."""
    originals = apps.get_model("traces", "Original").objects
    chained = originals.filter(depth__isnull=False).order_by("trace_id", "format", "pk")
    data = b""
    for pk in list(chained.values_list("pk", flat=True)):
        row = originals.get(pk=pk)
        if row.depth:
            data = decompress_delta(bytes(row.data), earlier=data)
            originals.filter(pk=pk).update(data=zstandard.compress(data, level=1))
        else:
            data = zstandard.decompress(bytes(row.data))


class Migration(migrations.Migration):
    dependencies = [
        ("traces", "0010_field_names"),
    ]

    operations = [
        migrations.AddField(
            model_name="call",
            name="own_user_id",
            field=models.CharField(max_length=200, null=True),
        ),
        migrations.AddField(
            model_name="call",
            name="own_session_id",
            field=models.CharField(max_length=200, null=True),
        ),
        migrations.AddField(
            model_name="original",
            name="depth",
            field=models.PositiveSmallIntegerField(null=True),
        ),
        migrations.RunPython(migrations.RunPython.noop, store_records_whole),
        migrations.RunPython(separate_terms, reunite_terms),
    ]
