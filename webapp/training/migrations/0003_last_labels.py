from typing import Any

from django.db import migrations, models


def note_last_labels(apps: Any, editor: Any) -> None:
    """Or a schedule would take every older label for a new one."""
    labels = apps.get_model("traces", "Label").objects
    for run in apps.get_model("training", "Run").objects.all():
        older = labels.filter(project=run.project_id, created_at__lte=run.created_at)
        run.last_label = older.aggregate(last=models.Max("pk"))["last"] or 0
        run.save(update_fields=["last_label"])


class Migration(migrations.Migration):
    dependencies = [("training", "0002_schedules_and_pauses"), ("traces", "0003_policy_decisions")]

    operations = [migrations.RunPython(note_last_labels, migrations.RunPython.noop)]
