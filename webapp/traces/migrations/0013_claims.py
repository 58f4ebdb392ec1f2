"""Lets several writers work on one project at once. See `webapp.traces.claims`."""

from typing import Any

import django.db.models.deletion
from django.db import migrations, models

# No row outlives its transaction. Truncating the table would make every writer wait.
_CREATE_CLAIMS = (
    "CREATE UNLOGGED TABLE traces_claim (key bigint PRIMARY KEY) WITH (vacuum_truncate = false)"
)
_CREATE_CLAIM_SOON = (
    "CREATE FUNCTION traces_claim_soon(keys bigint[]) RETURNS void LANGUAGE sql "
    "SET lock_timeout = 50 AS 'INSERT INTO traces_claim SELECT unnest(keys)'"
)


def create_claims(apps: Any, editor: Any) -> None:
    if editor.connection.vendor == "postgresql":
        editor.execute(_CREATE_CLAIMS)
        editor.execute(_CREATE_CLAIM_SOON)


def drop_claims(apps: Any, editor: Any) -> None:
    if editor.connection.vendor == "postgresql":
        editor.execute("DROP FUNCTION traces_claim_soon")
        editor.execute("DROP TABLE traces_claim")


class Migration(migrations.Migration):
    dependencies = [
        ("traces", "0012_counting_indexes"),
    ]

    operations = [
        migrations.RunPython(create_claims, drop_claims),
        migrations.RemoveConstraint(
            model_name="stretch",
            name="one_stretch",
        ),
        migrations.AlterField(
            model_name="ignoredcount",
            name="project",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="ignored_counts",
                to="projects.project",
            ),
        ),
        migrations.AddIndex(
            model_name="stretch",
            index=models.Index(fields=["project", "number"], name="stretches_in_order"),
        ),
    ]
