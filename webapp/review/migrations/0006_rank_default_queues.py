"""Gives each open default queue the priority that a new one gets."""

from typing import Any

from django.db import migrations


def rank_default_queues(apps: Any, schema_editor: Any) -> None:
    queues = apps.get_model("review", "Queue").objects.using(schema_editor.connection.alias)
    for queue in queues.filter(name="All traces", priority="newest", closed=False):
        if not queue.filter:
            queues.filter(pk=queue.pk).update(priority="informative")


class Migration(migrations.Migration):
    dependencies = [
        ("review", "0005_informative_queue"),
    ]

    operations = [
        migrations.RunPython(rank_default_queues, migrations.RunPython.noop),
    ]
