from typing import Any

from django.db import migrations

_CREATE = {
    "sqlite": [
        "CREATE VIRTUAL TABLE traces_search USING fts5(terms, tokenize=ascii, detail=none, columnsize=0)",
    ],
    "postgresql": [
        'CREATE TABLE traces_search (rowid bigint PRIMARY KEY, terms text COLLATE "C" NOT NULL)',
        # Every search reads the whole pending list, so it is kept short.
        "CREATE INDEX traces_by_term ON traces_search USING gin (string_to_array(terms, ' ')) WITH (gin_pending_list_limit = 1024)",
    ],
}


def create(apps: Any, editor: Any) -> None:
    for statement in _CREATE[editor.connection.vendor]:
        editor.execute(statement)


def drop(apps: Any, editor: Any) -> None:
    editor.execute("DROP TABLE traces_search")


class Migration(migrations.Migration):
    dependencies = [("traces", "0001_initial")]
    operations = [migrations.RunPython(create, drop)]
