from typing import Any

from django.db import migrations

import webapp.traces.fields


class AlterFieldOnPostgreSQL(migrations.AlterField):
    """SQLite holds JSON as text already, and would copy the whole table to change nothing."""

    def database_forwards(self, app_label: str, schema_editor: Any, *states: Any) -> None:
        if schema_editor.connection.vendor == "postgresql":
            super().database_forwards(app_label, schema_editor, *states)


class Migration(migrations.Migration):
    dependencies = [
        ("traces", "0006_last_turn"),
    ]

    operations = [
        AlterFieldOnPostgreSQL(
            model_name="trace",
            name="tools",
            field=webapp.traces.fields.OrderedJSONField(default=list),
        ),
        AlterFieldOnPostgreSQL(
            model_name="label",
            name="corrected_call",
            field=webapp.traces.fields.OrderedJSONField(null=True),
        ),
        migrations.AddField(
            model_name="trace",
            name="request_settings",
            field=webapp.traces.fields.OrderedJSONField(null=True),
        ),
    ]
