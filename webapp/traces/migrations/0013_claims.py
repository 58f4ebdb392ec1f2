"""Lets several writers work on one project at once. See `webapp.traces.claims`."""

from typing import Any

import django.db.models.deletion
from django.db import migrations, models

# No row outlives its transaction. Truncating the table would make every writer wait.
_CREATE_CLAIMS = (
    "CREATE UNLOGGED TABLE traces_claim (key bigint PRIMARY KEY) WITH (vacuum_truncate = false)"
)


def create_claims(apps: Any, editor: Any) -> None:
    if editor.connection.vendor == "postgresql":
        editor.execute(_CREATE_CLAIMS)


def drop_claims(apps: Any, editor: Any) -> None:
    editor.execute("DROP TABLE IF EXISTS traces_claim")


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
