"""The playground's jobs move to the app `playground`. The tables stay as they are."""

from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("environments", "0002_episodes_by_default"),
    ]

    operations = [
        migrations.SeparateDatabaseAndState(
            state_operations=[
                migrations.RemoveField(
                    model_name="survey",
                    name="project",
                ),
                migrations.DeleteModel(
                    name="Playthrough",
                ),
                migrations.DeleteModel(
                    name="Survey",
                ),
            ]
        )
    ]
