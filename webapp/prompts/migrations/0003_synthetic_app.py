"""Synthetic tasks and their jobs move to the app `synthetic`. The tables stay as they are."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("challengers", "0002_ordered_tools"),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RemoveField(
                    model_name="writing",
                    name="candidate",
                ),
                migrations.RemoveField(
                    model_name="writing",
                    name="project",
                ),
                migrations.RemoveField(
                    model_name="writing",
                    name="rubric_version",
                ),
                migrations.DeleteModel(
                    name="SyntheticTask",
                ),
                migrations.DeleteModel(
                    name="Writing",
                ),
            ]
        )
    ]
